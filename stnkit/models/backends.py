"""Run a model's resampling layers on torch's own operators, for comparison."""

import torch.nn.functional as F
from torch import Tensor, nn

from stnkit._settings import check_choice
from stnkit.nn.layers import AffineGrid, AntialiasResize, GridSampler, Warp


class TorchAffineGrid(nn.Module):
    def __init__(self, layer: AffineGrid | Warp) -> None:
        super().__init__()
        self.size = layer.size
        self.align_corners = layer.align_corners

    def forward(self, theta: Tensor, default_size: tuple[int, ...] = ()) -> Tensor:
        size = default_size if self.size is None else self.size
        rank = theta.shape[-1] - 1
        lengths = [size] * rank if isinstance(size, int) else size[-rank:]
        return F.affine_grid(theta, [len(theta), 1, *lengths], self.align_corners)


class TorchGridSampler(nn.Module):
    def __init__(self, layer: GridSampler | Warp) -> None:
        super().__init__()
        if layer.antialias or getattr(layer, "coordinates", "normalized") != "normalized":
            raise ValueError(
                f"backend=torch samples at normalized coordinates without antialiasing, got {layer}"
            )
        self.mode = layer.mode
        self.padding_mode = check_choice(
            "padding_mode with backend=torch", layer.padding_mode, ("zeros", "border", "reflection")
        )
        self.align_corners = layer.align_corners

    def forward(self, input: Tensor, grid: Tensor) -> Tensor:
        return F.grid_sample(input, grid, self.mode, self.padding_mode, self.align_corners)


class TorchWarp(nn.Module):
    def __init__(self, layer: Warp) -> None:
        super().__init__()
        self.affine_grid = TorchAffineGrid(layer)
        self.sampler = TorchGridSampler(layer)

    def forward(self, input: Tensor, theta: Tensor) -> Tensor:
        output: Tensor = self.sampler(input, self.affine_grid(theta, input.shape[2:]))
        return output


class TorchResize(nn.Module):
    def __init__(self, layer: AntialiasResize) -> None:
        super().__init__()
        self.size = layer.size
        self.scale_factor = layer.scale_factor
        self.mode = layer.mode
        self.align_corners = layer.align_corners
        self.antialias = layer.antialias

    def forward(self, input: Tensor) -> Tensor:
        output: Tensor = F.interpolate(
            input,
            self.size,
            self.scale_factor,
            self.mode,
            self.align_corners or None,  # torch refuses even False with the nearest modes.
            antialias=self.antialias,
        )
        return output


_TORCH_TWINS: dict[type[nn.Module], type[nn.Module]] = {
    AffineGrid: TorchAffineGrid,
    GridSampler: TorchGridSampler,
    Warp: TorchWarp,
    AntialiasResize: TorchResize,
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
