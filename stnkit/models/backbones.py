"""Any of torchvision's classification networks, as a classifier or a localiser."""

import difflib
import pickle
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from stnkit._settings import check_counts

_skipping = ContextVar("skip_pretrained", default=False)

_IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
# These were trained on images from -1 to 1, and return extra outputs unless told not to.
_INCEPTIONS = ("googlenet", "inception_v3")


@contextmanager
def skip_pretrained() -> Iterator[None]:
    """Build backbones without reading their `weights`, for when a checkpoint will replace them."""
    token = _skipping.set(True)
    try:
        yield
    finally:
        _skipping.reset(token)


class Backbone(nn.Module):
    """A torchvision network with a fresh last layer. It takes images from 0 to 1.

    Args:
        input_shape: (C, H, W) of one image. Grey is read as colour, and for any other C the
            first layer's filters are repeated.
        num_outputs: The width of the last layer.
        name: One of `torchvision.models.list_models(torchvision.models)`.
        weights: None for random weights, torchvision's name for pretrained ones (such as
            `DEFAULT`), which it downloads once, or the path of a state dict of that network.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(
        self,
        input_shape: Sequence[int],
        num_outputs: int,
        name: str = "resnet18",
        weights: str | Path | None = None,
    ) -> None:
        super().__init__()
        channels, *size = check_counts("input_shape", input_shape, 3)
        self.network = _build(name, size, num_outputs)
        if weights is not None and not _skipping.get():
            _load(self.network, name, weights)
        channels = 3 if channels == 1 else channels
        colours = torch.arange(channels) % 3
        if channels != 3:
            first = next(layer for layer in self.modules() if isinstance(layer, nn.Conv2d))
            first.weight = nn.Parameter(first.weight.detach()[:, colours] * 3 / channels)
            first.in_channels = channels
        statistics = torch.tensor([[0.5] * 3] * 2 if name in _INCEPTIONS else _IMAGENET)
        for key, values in zip(("mean", "deviation"), statistics, strict=True):
            self.register_buffer(key, values[colours, None, None])

    def forward(self, images: Tensor) -> Tensor:
        outputs: Tensor = self.network((images - self.mean) / self.deviation)
        return outputs


def _build(name: str, size: list[int], num_outputs: int) -> Any:
    from torchvision import models  # Takes seconds, which most models can be spared.

    names = models.list_models(models)
    if name not in names:
        close = ", ".join(difflib.get_close_matches(str(name), names, cutoff=0))
        raise ValueError(f"name must be a torchvision classifier such as {close}, got {name!r}")
    options: dict[str, Any] = {}
    if name in _INCEPTIONS:
        options = {"aux_logits": False, "init_weights": True}
    elif name.startswith("vit_"):
        options = {"image_size": size[0]}
    elif name.startswith("maxvit"):
        options = {"input_size": tuple(size)}
    network = models.get_model(name, num_classes=num_outputs, **options)
    if name.startswith("squeezenet"):
        # It ends in a ReLU, which would hold a localiser's zero outputs at zero.
        network.classifier[2] = nn.Identity()
    return network


def _load(network: Any, name: str, weights: str | Path) -> None:
    """Load everything but the last layer."""
    from torchvision.models.vision_transformer import interpolate_embeddings

    state = _read(name, weights)
    # In place, to keep the versions of the layers that the dict carries.
    for key in list(state):
        if key.lower().startswith("aux"):
            del state[key]
        elif name.startswith("densenet"):  # Its published files have an older spelling.
            value = state.pop(key)
            state[re.sub(r"(norm|conv)\.([12])", r"\1\2", key)] = value
    layers = [
        pair for pair in network.named_modules() if isinstance(pair[1], nn.Linear | nn.Conv2d)
    ]
    prefix, head = layers[-1]
    state.update(head.state_dict(prefix=f"{prefix}."))
    try:
        if name.startswith("vit_"):
            state = interpolate_embeddings(network.image_size, network.patch_size, state)
        network.load_state_dict(state)
    except (RuntimeError, KeyError) as error:
        raise ValueError(f"weights {weights} do not fit {name}: {str(error)[:300]}") from error


def _read(name: str, weights: str | Path) -> Any:
    from torchvision import models

    published = models.get_model_weights(name).__members__
    if isinstance(weights, str) and weights in published:
        try:
            return published[weights].get_state_dict(check_hash=True, weights_only=True)
        except OSError as error:
            raise OSError(
                f"could not download {published[weights].url} ({error}). Fetch it some other "
                "way, and give its path as weights"
            ) from error
    if not isinstance(weights, str | Path) or not Path(weights).expanduser().is_file():
        raise ValueError(
            f"weights must be null, one of {', '.join(published)}, or a file, got {weights!r}"
        )
    try:
        state = torch.load(Path(weights).expanduser(), map_location="cpu", weights_only=True)
    except (OSError, RuntimeError, EOFError, LookupError, pickle.UnpicklingError) as error:
        raise ValueError(f"weights {weights} is damaged, or is not a plain state dict") from error
    if not isinstance(state, dict):
        raise ValueError(f"weights {weights} must hold a state dict, got {type(state).__name__}")
    return state
