"""Run a model's resampling layers on torch's own operators, for comparison."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stnkit._settings import check_choice
from stnkit.functional._frames import frame_of
from stnkit.functional._names import resize_mode, sampling_mode
from stnkit.nn.layers import AffineGrid, AntialiasResize, GridSampler, Warp
from stnkit.nn.operators import Operators
from stnkit.nn.transforms import MatrixMap

# Stands for infinity, which torch's sampler turns into NaN.
_FAR_OUTSIDE = 1e4


class TorchAffineGrid(nn.Module):
    def __init__(self, layer: AffineGrid | Warp) -> None:
        super().__init__()
        self.size = layer.size
        self.align_corners = layer.align_corners

    def forward(self, theta: Tensor, default_size: tuple[int, ...] = ()) -> Tensor:
        size = default_size if self.size is None else self.size
        rank = theta.shape[-1] - 1
        lengths = [size] * rank if isinstance(size, int) else size[-rank:]
        if theta.shape[1] == rank:
            return F.affine_grid(theta, [len(theta), 1, *lengths], self.align_corners)
        centres = _identity_grid(lengths, theta, self.align_corners)
        return MatrixMap(theta).map_points(centres).clamp(-_FAR_OUTSIDE, _FAR_OUTSIDE)


class TorchGridSampler(nn.Module):
    def __init__(self, layer: GridSampler | Warp) -> None:
        super().__init__()
        if layer.antialias or getattr(layer, "coordinates", "normalized") != "normalized":
            raise ValueError(
                "backend=torch samples at normalized coordinates, and needs antialias=false, "
                f"got {layer}"
            )
        self.mode = sampling_mode(layer.mode)
        self.padding_mode = check_choice(
            "padding_mode with backend=torch", layer.padding_mode, ("zeros", "border", "reflection")
        )
        self.align_corners = layer.align_corners

    def forward(self, input: Tensor, grid: Tensor, index: Tensor | None = None) -> Tensor:
        input = input if index is None else input.index_select(0, index)
        return _grid_sample(input, grid, self.mode, self.padding_mode, self.align_corners)


class TorchWarp(nn.Module):
    def __init__(self, layer: Warp) -> None:
        super().__init__()
        self.affine_grid = TorchAffineGrid(layer)
        self.sampler = TorchGridSampler(layer)

    def forward(self, input: Tensor, theta: Tensor, index: Tensor | None = None) -> Tensor:
        output: Tensor = self.sampler(input, self.affine_grid(theta, input.shape[2:]), index)
        return output


class TorchResize(nn.Module):
    def __init__(self, layer: AntialiasResize) -> None:
        super().__init__()
        self.size = layer.size
        self.scale_factor = layer.scale_factor
        self.mode = resize_mode(layer.mode)
        self.align_corners = layer.align_corners
        self.antialias = layer.antialias

    def forward(self, input: Tensor) -> Tensor:
        """torch has every filter only in 2D, so other ranks go through that."""
        setting: Any = self.scale_factor if self.size is None else self.size
        wanted = list(setting) if isinstance(setting, Sequence) else [setting] * (input.dim() - 2)
        if len(wanted) == 1:
            return self._resize_last_two(input.unsqueeze(-2), 1, *wanted).squeeze(-2)
        output = self._resize_last_two(input, *wanted[-2:])
        if len(wanted) == 2:
            return output
        slices = output.flatten(-2)
        unchanged = 1 if self.size is None else slices.shape[-1]
        return self._resize_last_two(slices, wanted[0], unchanged).unflatten(-1, output.shape[-2:])

    def _resize_last_two(self, input: Tensor, *wanted: Any) -> Tensor:
        images = input if input.dim() == 4 else input.reshape(-1, 1, *input.shape[-2:])
        output: Tensor = F.interpolate(
            images,
            None if self.size is None else wanted,
            wanted if self.size is None else None,
            self.mode,
            self.align_corners or None,  # torch refuses even False with the nearest modes.
            antialias=self.antialias and self.mode in ("bilinear", "bicubic", "lanczos"),
        )
        return output.reshape(*input.shape[:-2], *output.shape[-2:])


class TorchOperators(Operators):
    def __init__(self, layer: Operators) -> None:
        super().__init__()

    def identity_grid(self, size: Sequence[int], like: Tensor, align_corners: bool) -> Tensor:
        return _identity_grid(size, like, align_corners)

    def _sample(self, image: Tensor, grid: Tensor, align_corners: bool) -> Tensor:
        return _grid_sample(image, grid, "bilinear", "border", align_corners)

    def _resize(self, image: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
        mode = ("linear", "bilinear", "trilinear")[len(size) - 1]
        output: Tensor = F.interpolate(image, size, mode=mode, align_corners=align_corners)
        return output

    def integrate(self, velocity: Tensor, steps: int, align_corners: bool) -> Tensor:
        centres = _identity_grid(velocity.shape[1:-1], velocity, align_corners)
        field = velocity.movedim(-1, 1) / 2**steps
        for _ in range(steps):
            field = field + self._sample(field, centres + field.movedim(1, -1), align_corners)
        return field.movedim(1, -1)


def _identity_grid(size: Sequence[int], like: Tensor, align_corners: bool) -> Tensor:
    ends = [frame.centre / frame.scale for frame in (frame_of(n, align_corners) for n in size)]
    axes = [
        torch.linspace(-end, end, length, dtype=like.dtype, device=like.device)
        for end, length in zip(ends, size, strict=True)
    ]
    return torch.stack(torch.meshgrid(axes, indexing="ij")[::-1], -1)[None]


def _grid_sample(
    input: Tensor, grid: Tensor, mode: str, padding_mode: str, align_corners: bool
) -> Tensor:
    """torch's sampler neither broadcasts nor mixes dtypes."""
    (batch,) = torch.broadcast_shapes(input.shape[:1], grid.shape[:1])
    dtype = torch.promote_types(input.dtype, grid.dtype)
    image, grid = (tensor.to(dtype).expand(batch, *tensor.shape[1:]) for tensor in (input, grid))
    return F.grid_sample(image, grid, mode, padding_mode, align_corners).to(input.dtype)


_TORCH_TWINS: dict[type[nn.Module], type[nn.Module]] = {
    AffineGrid: TorchAffineGrid,
    GridSampler: TorchGridSampler,
    Warp: TorchWarp,
    AntialiasResize: TorchResize,
    Operators: TorchOperators,
}


def apply_backend(model: nn.Module, backend: str) -> None:
    """With `"torch"`, replace every stnkit layer inside `model` by its twin on torch's operators.

    The layers hold no weights, so the state dict stays as it is.
    """
    if check_choice("backend", backend, ("stnkit", "torch")) == "stnkit":
        return
    for name, layer in list(model.named_modules(remove_duplicate=False)):
        if twin := _TORCH_TWINS.get(type(layer)):
            model.set_submodule(name, twin(layer))
