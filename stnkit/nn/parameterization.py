"""The base of every family of transforms: from a localiser's numbers to a `Transform`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from stnkit._precision import at_least_float32, widest_float
from stnkit._settings import check_positive
from stnkit.functional._arguments import spatial_size
from stnkit.nn.operators import Operators
from stnkit.nn.transforms import Frame, Transform


class Bound(NamedTuple):
    """How far parameters may go on either side of zero. None is no limit."""

    below: float | None = None
    above: float | None = None

    @classmethod
    def around_zero(cls, name: str, limit: float | None, unit: float = 1.0) -> Self:
        if limit is None:
            return cls()
        reach = unit * check_positive(name, limit)
        return cls(reach, reach)

    @classmethod
    def of_log_scale(cls, min_scale: float | None, max_scale: float | None) -> Self:
        below = None if min_scale is None else -math.log(check_positive("min_scale", min_scale))
        above = None if max_scale is None else math.log(check_positive("max_scale", max_scale))
        if any(reach is not None and reach <= 0 for reach in (below, above)):
            raise ValueError(
                "min_scale must be below 1 and max_scale above 1, where training starts, "
                f"got {min_scale} and {max_scale}"
            )
        return cls(below, above)


def check_rank(rank: int, ranks: Sequence[int] = (1, 2, 3)) -> int:
    if type(rank) is not int or rank not in ranks:
        raise ValueError(f"rank must be one of {', '.join(map(str, ranks))}, got {rank!r}")
    return rank


def check_spacing(spacing: Sequence[float] | None, rank: int) -> tuple[float, ...] | None:
    if spacing is None:
        return None
    if not hasattr(spacing, "__len__") or len(spacing) != rank:
        raise ValueError(f"spacing must be a list of {rank} lengths, got {spacing!r}")
    return tuple(check_positive("each of spacing", float(step)) for step in spacing)


class Parameterization(nn.Module, ABC):
    """Turns (N, `num_parameters`) numbers into a `Transform`. Zeros give the identity.

    A subclass implements `build`.

    Args:
        rank: D, the number of spatial axes.
        shape: The number of parameters, or the shape in which `build` wants them. `forward`
            takes them flat, or in that shape.
        bounds: One for all parameters, or one each. A bounded parameter passes through a tanh
            whose slope at zero is 1, so a bound changes neither the start nor the learning rate.
    """

    def __init__(self, rank: int, shape: int | Sequence[int], bounds: Sequence[Bound] = ()) -> None:
        super().__init__()
        self.rank = check_rank(rank)
        self.shape = (shape,) if isinstance(shape, int) else tuple(shape)
        self.num_parameters = math.prod(self.shape)
        self.operators = Operators()
        self._constants: dict[str, Tensor] = {}
        self.bounded = any(bound != Bound() for bound in bounds)
        if self.bounded:
            reaches = torch.tensor([[reach or 0.0 for reach in bound] for bound in bounds]).T
            self.add_constant("reaches", reaches.reshape(2, *(self.shape if bounds[1:] else [1])))

    @abstractmethod
    def build(self, parameters: Tensor, frame: Frame) -> Transform:
        """Return the transform for (N, *shape) parameters: bounded, and at least float32."""

    def forward(
        self,
        parameters: Tensor,
        align_corners: bool = False,
        input_size: Sequence[int] | None = None,
    ) -> Transform:
        """Return the transform that `parameters` describe.

        Args:
            parameters: (N, `num_parameters`).
            align_corners: The pixel convention of the sampler.
            input_size: The spatial size of the image to be warped, whose proportions rotations
                must know. By default it is square.
        """
        if parameters.shape[1:] != (self.num_parameters,) and parameters.shape[1:] != self.shape:
            raise ValueError(
                f"the parameters of a {self.rank}D {type(self).__name__} (the localizer's output) "
                f"must be (N, {self.num_parameters}), got {tuple(parameters.shape)}"
            )
        # In bfloat16, one plus a small offset is one.
        parameters = at_least_float32(parameters)
        if parameters.ndim == 2:
            parameters = parameters.unflatten(1, self.shape)
        if self.bounded:
            below, above = self.constant("reaches", parameters)
            reach = torch.where(parameters < 0, below, above)
            free = reach == 0
            reach = reach + free
            parameters = torch.where(free, parameters, reach * (parameters / reach).tanh())
        size = None if input_size is None else spatial_size(input_size, self.rank, "input_size")
        return self.build(parameters, Frame(self.rank, align_corners, size, self.operators))

    def add_constant(self, name: str, value: Tensor) -> None:
        """Keep a tensor that follows the module's device, but neither its dtype nor its state."""
        self._constants[name] = value
        self.register_buffer(name, value.clone(), persistent=False)

    def constant(self, name: str, like: Tensor) -> Tensor:
        """Return a constant on the device of `like`, which costs nothing if the module is there."""
        value: Tensor = getattr(self, name)
        return _moved(value, like.device)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # `half()` would round the geometry, so constants only ever change their device.
        devices = {
            name: fn(getattr(self, name).new_empty(0, dtype=torch.float32)).device
            for name in self._constants
        }
        self._buffers.update(dict.fromkeys(devices))
        super()._apply(fn, recurse)
        for name, device in devices.items():
            self._buffers[name] = _moved(self._constants[name], device).clone()
        return self

    def extra_repr(self) -> str:
        return f"rank={self.rank}, num_parameters={self.num_parameters}"


def _moved(value: Tensor, device: torch.device) -> Tensor:
    return value.to(device, widest_float(device) if value.dtype is torch.float64 else value.dtype)
