"""An error names the argument, the rule and what arrived."""

import math

import pytest
import torch

import stnkit
from stnkit import functional
from stnkit._ops import library, memory
from stnkit.functional import (
    affine_grid,
    grid_sample,
    interpolate,
    resize,
    splat,
    theta_from_pixels,
    warp,
)

from .checks import run_python
from .recording import stnkit_calls
from .tables import BASICS

IMAGE, GRID, THETA = torch.zeros(2, 3, 4, 5), torch.zeros(2, 6, 7, 2), torch.zeros(2, 2, 3)
VALUES, INDEX = torch.zeros(2, 3, 6, 7), torch.tensor([0, 1])

_VALID = {
    affine_grid: {"theta": THETA, "size": (6, 7)},
    grid_sample: {"input": IMAGE, "grid": GRID},
    warp: {"input": IMAGE, "theta": THETA},
    splat: {"values": VALUES, "grid": GRID, "size": (4, 5)},
    resize: {"input": IMAGE, "size": (6, 7)},
    interpolate: {"input": IMAGE, "size": (6, 7)},
    theta_from_pixels: {"matrix": torch.eye(2, 3), "input_size": (4, 5), "output_size": (6, 7)},
    stnkit.GridSampler: {},
    stnkit.Warp: {},
    stnkit.AntialiasResize: {"size": 4},
}
_SAMPLERS = (grid_sample, warp)
_RESIZERS = (resize, interpolate)
_SIZED = (affine_grid, warp, splat, *_RESIZERS)
_PADDED = (*_SAMPLERS, splat, stnkit.GridSampler, stnkit.Warp)


def by_factor(factor):
    return {"size": None, "scale_factor": factor}


# The functions, what is changed in a valid call, the error, and words that its message must hold.
_MISTAKES = [
    ((affine_grid, warp), {"theta": torch.zeros(8, 6)}, ValueError, ["theta", "(8, 6)"]),
    ((affine_grid, warp), {"theta": torch.zeros(2, 3, 2)}, ValueError, ["theta", "(2, 3, 2)"]),
    ((affine_grid, warp), {"theta": THETA.long()}, TypeError, ["theta", "int64"]),
    ((affine_grid, warp), {"theta": [[1, 0, 0], [0, 1, 0]]}, TypeError, ["theta", "list"]),
    ((affine_grid,), {"size": (3, 1, 6, 7)}, ValueError, ["size", "3", "(2, 2, 3)"]),
    ((warp,), {"theta": THETA[0]}, ValueError, ["theta", "batch", "(2, 3)"]),
    ((warp,), {"theta": torch.zeros(3, 2, 3)}, ValueError, ["theta", "batch", "(3, 2, 3)"]),
    ((warp,), {"theta": THETA.to("meta")}, ValueError, ["theta", "device", "meta"]),
    ((grid_sample, splat), {"grid": torch.zeros(2, 6, 7, 4)}, ValueError, ["grid", "(2, 6, 7, 4)"]),
    ((grid_sample, splat), {"grid": torch.zeros(4, 6, 7, 2)}, ValueError, ["grid", "(4, 6, 7, 2)"]),
    ((grid_sample, splat), {"grid": GRID.int()}, TypeError, ["grid", "int32"]),
    ((grid_sample, splat), {"grid": GRID.to("meta")}, ValueError, ["grid", "device", "meta"]),
    ((grid_sample, splat), {"coordinates": "pixels"}, ValueError, ["coordinates", "'pixels'"]),
    ((grid_sample,), {"input": IMAGE[:1], "grid": GRID[:, 0]}, ValueError, ["grid", "index"]),
    (
        (grid_sample,),
        {"grid": GRID[:, 0], "coordinates": "displacement"},
        ValueError,
        ["displacement", "grid"],
    ),
    (_SAMPLERS, {"input": IMAGE[0, 0]}, ValueError, ["input", "(4, 5)"]),
    (_SAMPLERS, {"input": IMAGE[None]}, ValueError, ["input", "(1, 2, 3, 4, 5)"]),
    (_SAMPLERS, {"input": IMAGE.long()}, TypeError, ["input", "int64", "nearest"]),
    (_SAMPLERS, {"fill": 1.0}, ValueError, ["fill", "padding_mode", "zeros"]),
    (_SAMPLERS, {"fill": (1, 2), "padding_mode": "constant"}, ValueError, ["fill", "3", "2"]),
    (_SAMPLERS, {"fill": "red", "padding_mode": "constant"}, TypeError, ["fill"]),
    (
        _SAMPLERS,
        {"input": IMAGE.char(), "mode": "nearest", "fill": 200, "padding_mode": "constant"},
        ValueError,
        ["fill", "int8", "200"],
    ),
    (_SAMPLERS, {"antialias": True, "mode": "nearest"}, ValueError, ["antialias", "nearest"]),
    (_SAMPLERS, {"index": INDEX.float()}, TypeError, ["index", "float32"]),
    (_SAMPLERS, {"index": [0, 1]}, TypeError, ["index", "list"]),
    (_SAMPLERS, {"index": INDEX[None]}, ValueError, ["index", "(1, 2)"]),
    (_SAMPLERS, {"index": INDEX.repeat(2)}, ValueError, ["index", "4"]),
    (_SAMPLERS, {"index": INDEX.to("meta")}, ValueError, ["index", "device", "meta"]),
    (_SAMPLERS, {"index": INDEX + 6}, IndexError, ["index", "2", "6"]),
    (_SAMPLERS, {"index": INDEX - 1}, IndexError, ["index", "-1"]),
    (_SAMPLERS, {"index": INDEX + 2**32}, IndexError, ["index", str(2**32)]),
    ((*_SAMPLERS, *_RESIZERS), {"input": IMAGE.numpy()}, TypeError, ["input", "ndarray"]),
    ((*_SAMPLERS, *_RESIZERS), {"input": IMAGE.cfloat()}, TypeError, ["input", "complex64"]),
    ((*_SAMPLERS, *_RESIZERS), {"input": IMAGE.to_sparse()}, TypeError, ["input", "sparse"]),
    ((*_SAMPLERS, *_RESIZERS), {"input": IMAGE[:, :, :0]}, ValueError, ["input", "(2, 3, 0, 5)"]),
    (_PADDED, {"mode": "lanczos"}, ValueError, ["mode", "bicubic", "'lanczos'"]),
    (_PADDED, {"padding_mode": "reflect"}, ValueError, ["padding_mode", "reflection", "'reflect'"]),
    (_PADDED, {"padding_mode": ("zeros", "edge")}, ValueError, ["padding_mode", "'edge'"]),
    (_PADDED[:3], {"padding_mode": ("zeros",) * 3}, ValueError, ["padding_mode", "2"]),
    (_SIZED, {"size": (6, 0)}, ValueError, ["size", "(6, 0)"]),
    (_SIZED, {"size": (-6, 7)}, ValueError, ["size", "(-6, 7)"]),
    (_SIZED, {"size": (6.5, 7)}, TypeError, ["size", "6.5"]),
    (_SIZED, {"size": (1, 2, 3, 4, 5)}, ValueError, ["size", "(1, 2, 3, 4, 5)"]),
    (_SIZED, {"size": (10**9, 10**9)}, ValueError, ["size", "1000000000"]),
    (_SIZED, {"size": (2**70, 1)}, ValueError, ["size"]),
    ((splat,), {"values": VALUES[..., 1:]}, ValueError, ["values", "grid", "(2, 3, 6, 6)"]),
    ((splat,), {"values": VALUES.long()}, TypeError, ["values", "int64"]),
    ((splat,), {"index": INDEX}, ValueError, ["batch_size", "index"]),
    ((splat,), {"index": INDEX, "batch_size": 1}, IndexError, ["index", "1"]),
    ((splat,), {"batch_size": 5}, ValueError, ["batch_size", "5"]),
    ((*_RESIZERS, stnkit.AntialiasResize), {"mode": "box"}, ValueError, ["mode", "area", "'box'"]),
    ((*_RESIZERS, stnkit.AntialiasResize), {"size": None}, ValueError, ["size", "scale_factor"]),
    (_RESIZERS, {"scale_factor": 2}, ValueError, ["size", "scale_factor"]),
    (_RESIZERS, by_factor(-1.0), ValueError, ["scale_factor", "-1.0"]),
    (_RESIZERS, by_factor(math.nan), ValueError, ["scale_factor", "nan"]),
    (_RESIZERS, by_factor(0.01), ValueError, ["scale_factor"]),
    (_RESIZERS, by_factor(1e30), ValueError, ["scale_factor"]),
    ((resize,), {"input": IMAGE.int()}, TypeError, ["input", "int32", "nearest"]),
    ((resize,), {"input": IMAGE[0, 0], "size": 3}, ValueError, ["size", "(4, 5)"]),
    ((interpolate,), {"size": (6,)}, ValueError, ["size", "(2, 3, 4, 5)"]),
    ((interpolate,), {"antialias": True}, ValueError, ["antialias", "nearest"]),
    ((interpolate,), {"mode": "area", "align_corners": False}, ValueError, ["align_corners"]),
    ((interpolate,), {"recompute_scale_factor": True}, ValueError, ["recompute_scale_factor"]),
    ((theta_from_pixels,), {"matrix": torch.zeros(2, 3)}, ValueError, ["matrix", "invertible"]),
    ((theta_from_pixels,), {"input_size": (4, 5, 3)}, ValueError, ["input_size", "(4, 5, 3)"]),
]


@pytest.mark.parametrize(
    ("function", "changes", "error", "words"),
    [
        pytest.param(function, *rest, id=f"{function.__name__}-{'-'.join(rest[2])}")
        for functions, *rest in _MISTAKES
        for function in functions
    ],
)
def test_mistake(function, changes, error, words):
    with pytest.raises(error) as caught:
        function(**{**_VALID[function], **changes})
    assert [word for word in words if word not in str(caught.value)] == [], str(caught.value)


def test_mixed_devices(cuda):
    with pytest.raises(ValueError, match=r"grid.*device.*cuda.*cpu"):
        grid_sample(IMAGE.to(cuda), GRID)


@pytest.mark.parametrize("function", _SIZED)
def test_out_of_memory_is_torchs_own_error(function, cuda):
    arguments = {k: v.to(cuda) if torch.is_tensor(v) else v for k, v in _VALID[function].items()}
    with pytest.raises(torch.OutOfMemoryError):
        function(**{**arguments, "size": (2**19, 2**19)})
    assert function(**arguments).isfinite().all()


_BAD_INDEX = """
import torch
from stnkit.functional import {op} as op
coordinates = torch.zeros({shape}, device="cuda")
op(torch.zeros(2, 3, 4, 5, device="cuda"), coordinates, index=torch.tensor([0, {bad}]).cuda())
torch.cuda.synchronize()
"""


@pytest.mark.parametrize(
    ("op", "shape", "bad"), [("grid_sample", (2, 6, 7, 2), 2), ("warp", (2, 2, 3), -1)]
)
def test_index_out_of_range_asserts_on_the_device(op, shape, bad, cuda):
    result = run_python("-c", _BAD_INDEX.format(op=op, shape=shape, bad=bad))
    lines = (result.stdout + result.stderr).splitlines()
    assert result.returncode != 0
    assert any("Assertion" in line and "index" in line for line in lines), lines[-20:]


@pytest.mark.parametrize("name", ["affine_grid", "warp", "splat", "resize"])
def test_result_larger_than_memory_is_refused_even_if_granted(name, monkeypatch):
    monkeypatch.setattr("stnkit._ops.memory._MEMORY_BYTES", 2**16)
    image, theta = torch.zeros(1, 1, 4, 4), torch.eye(2, 3)[None]
    tensors = {"affine_grid": [theta], "warp": [image, theta], "resize": [image]}
    with pytest.raises(torch.OutOfMemoryError, match="fits in memory"):
        getattr(functional, name)(*tensors.get(name, [image, torch.zeros(1, 4, 4, 2)]), (200, 200))


def test_a_containers_limit_counts_as_the_memory(tmp_path):
    limit = tmp_path / "memory.max"
    installed = memory._usable_bytes(limit)
    for text, expected in [("max\n", installed), ("4096\n", 4096), (f"{2**62}\n", installed)]:
        limit.write_text(text)
        assert memory._usable_bytes(limit) == expected


def test_a_build_without_cuda_kernels_says_how_to_rebuild():
    if not library.cuda_failure:
        pytest.skip("this build has them")
    (operator, arguments), *_ = [
        c for c in stnkit_calls(BASICS[0], "cpu") if c[0]._schema.is_mutable
    ]
    as_on_a_gpu = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)
    with pytest.raises(RuntimeError, match=r"needs stnkit's CUDA kernels, but .*STNKIT_CUDA=ON"):
        operator.redispatch(as_on_a_gpu, *arguments)
