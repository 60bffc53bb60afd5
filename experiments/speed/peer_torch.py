"""The workloads as one writes them with torch alone, eager or compiled."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .data import LINEAR_MODE_OF_RANK, Data
from .trial import Operator, Trial, Unsupported, differentiate
from .workload import Workload

# For a padding that torch lacks, the one of its own that reads the image for the same points.
_STAND_INS = {"constant": "zeros", "cutoff": "zeros", "circular": "reflection"}
_HALF = (torch.float16, torch.bfloat16)


def _affine_grid(workload: Workload) -> Operator:
    shape, align = [workload.output_batch, 1, *workload.output], workload.align_corners
    if workload.rank > 1:
        return lambda _, theta: F.affine_grid(theta, shape, align)
    return lambda _, theta: (
        (theta[:, :, :1] * _line(workload.output[0], align, theta) + theta[:, :, 1:]).mT
    )


def _line(length: int, align_corners: bool, like: Tensor) -> Tensor:
    end = 1 if align_corners else 1 - 1 / length
    return torch.linspace(-end, end, length, dtype=like.dtype, device=like.device)


def _grid_sample(workload: Workload) -> Operator:
    if workload.rank == 3 and workload.mode == "bicubic":
        raise Unsupported("no bicubic volumes")
    mode, align, crops = workload.mode, workload.align_corners, workload.crops_per_image
    padding = _STAND_INS.get(workload.padding, workload.padding)

    def plain(image: Tensor, grid: Tensor) -> Tensor:
        return F.grid_sample(image, grid, mode, padding, align)

    def as_one_row(image: Tensor, grid: Tensor) -> Tensor:
        return plain(image.unsqueeze(2), F.pad(grid, (0, 1)).unsqueeze(1)).squeeze(2)

    sample = as_one_row if workload.rank == 1 else plain

    def stacked(image: Tensor, grid: Tensor) -> Tensor:
        # torch's best case, with no copy of the image: each image's crops are one tall grid.
        tall = sample(image, grid.reshape(image.shape[0], -1, *grid.shape[2:]))
        split = tall.reshape(*image.shape[:2], crops, *workload.output)
        return split.transpose(1, 2).flatten(0, 1)

    return stacked if crops else sample


def _warp(workload: Workload) -> Operator:
    make_grid, sample = _affine_grid(workload), _grid_sample(workload)
    return lambda image, theta: sample(image, make_grid(image, theta))


def _splat(workload: Workload) -> Operator:
    sample = _grid_sample(workload)

    def splat(values: Tensor, grid: Tensor) -> Tensor:
        canvas = values.new_zeros((*values.shape[:2], *workload.output), requires_grad=True)
        return torch.autograd.grad(sample(canvas, grid), canvas, values)[0]

    return splat


def _resize(workload: Workload) -> Operator:
    size, mode, rank = workload.output, workload.mode, workload.rank
    filtered = mode in ("bilinear", "bicubic", "lanczos")
    antialias = workload.antialias and filtered
    align = workload.align_corners if filtered else None
    planar_only = antialias or mode in ("bicubic", "lanczos")
    if planar_only and rank == 3:
        raise Unsupported("this mode only for images")
    if mode == "lanczos" and (align or not antialias or torch.__version__ < "2.12"):
        raise Unsupported("no such Lanczos filter")
    if planar_only and rank == 1:
        return lambda image, _: F.interpolate(
            image.unsqueeze(2), (1, *size), None, mode, align, antialias=antialias
        ).squeeze(2)
    name = LINEAR_MODE_OF_RANK[rank] if mode == "bilinear" else mode
    return lambda image, _: F.interpolate(image, size, None, name, align, antialias=antialias)


def _needs_float32(workload: Workload, image: Tensor) -> bool:
    """Whether torch refuses the image's dtype here or, sampling half on a CPU, returns garbage."""
    resizes = workload.op == "resize"
    if image.dtype == torch.uint8:
        tuned = image.is_cpu and workload.rank == 2 and workload.mode != "area"
        return not (resizes and (tuned or workload.mode.startswith("nearest")))
    return image.dtype in _HALF and image.is_cpu and (workload.antialias or not resizes)


def differs_by_design(workload: Workload) -> bool:
    """Whether torch lacks the padding, or centres the antialiasing window elsewhere."""
    return workload.padding in _STAND_INS or (workload.antialias and workload.align_corners)


def _trial(workload: Workload, data: Data, pass_name: str, compiled: bool) -> Trial:
    if workload.op == "splat" and (compiled or pass_name != "forward"):
        raise Unsupported("splat exists only as the backward of grid_sample")
    if pass_name == "second_order" and (compiled or torch.__version__ < "2.12"):
        raise Unsupported("no second derivative")
    builders = {
        "warp": _warp,
        "sample": _grid_sample,
        "splat": _splat,
        "grid": _affine_grid,
        "resize": _resize,
    }
    native = builders[workload.op](workload)

    def through_float32(image: Tensor, coordinates: Tensor) -> Tensor:
        output = native(image.float(), coordinates)
        if image.dtype == torch.uint8:
            output = output.round().clamp(0, 255)
        return output.to(image.dtype)

    operator, stand_in = native, differs_by_design(workload)
    if _needs_float32(workload, data.image):
        operator = through_float32
    elif data.image.dtype in _HALF:
        # torch wants coordinates as coarse as the image, and sums gradients that coarsely too.
        data = data._replace(coordinates=data.coordinates.to(data.image.dtype))
        stand_in = stand_in or workload.op != "resize" or pass_name != "forward"
    if compiled:
        torch.compiler.reset()
        operator = torch.compile(operator, dynamic=False)
    return differentiate(operator, data, pass_name, stand_in)


def eager_trial(workload: Workload, data: Data, pass_name: str) -> Trial:
    return _trial(workload, data, pass_name, compiled=False)


def compiled_trial(workload: Workload, data: Data, pass_name: str) -> Trial:
    return _trial(workload, data, pass_name, compiled=True)
