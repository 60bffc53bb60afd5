"""What every transformer inside a model does with a batch, whatever its arrangement."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from stnkit.nn.transformer import SpatialTransformer
from stnkit.nn.transforms import Transform


@dataclass(frozen=True)
class View:
    """One head or step of one transformer."""

    name: str
    """The transformer's name in the model, then such as `/head2` or `/step1` if it has several."""
    transformer: SpatialTransformer
    input: Tensor
    """The tensor that is warped: the images, or features."""
    transform: Transform
    """One for each image, from `output` to `input`."""
    final: bool
    """Whether the transformer returns this warp, rather than refining it further."""

    @property
    def output(self) -> Tensor:
        return self.transformer.sample(self.input, self.transform)


def name_transformers(model: nn.Module) -> dict[SpatialTransformer, str]:
    return {
        module: name or "transformer"
        for name, module in model.named_modules()
        if isinstance(module, SpatialTransformer)
    }


def find_views(model: nn.Module, *inputs: Any) -> list[View]:
    """Run `model(*inputs)`, and return the views of its transformers in the order of their calls.

    A subclass with a `forward` of its own runs its localiser twice, so it needs evaluation mode.
    """
    names = name_transformers(model)
    views: list[View] = []
    calls: Counter[nn.Module] = Counter()

    def record(module: SpatialTransformer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        calls[module] += 1
        name = names[module] + (f"/call{calls[module]}" if calls[module] > 1 else "")
        input = args[0] if args else kwargs["input"]
        given = dict(kwargs)
        transforms = given.pop("transforms", None) or module.transforms(*args, **given)
        for number, transform in enumerate(transforms, 1):
            part = f"/{module.part}{number}" if module.part else ""
            final = number > len(transforms) - module.num_crops
            views.append(View(name + part, module, input, transform, final))
        if type(module).forward is SpatialTransformer.forward:
            return args, kwargs | {"transforms": transforms}
        return None

    hooks = [module.register_forward_pre_hook(record, with_kwargs=True) for module in names]
    try:
        if hooks:
            model(*inputs)
    finally:
        for hook in hooks:
            hook.remove()
    return views
