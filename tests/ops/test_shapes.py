"""Batches, indices, point lists, sizes and memory formats."""

import numpy as np
import pytest
import torch

from stnkit import functional
from stnkit.functional import affine_grid, grid_sample, resize, splat, warp

from .cases import Case, resize_case
from .checks import assert_same, check_against_reference, deterministic, output_and_gradients
from .layouts import is_channels_last
from .tables import BASICS, CONTRACT, over

_WITH_IMAGE = [case for case in BASICS if case.op != "affine_grid"]


def randn(device, *shape):
    return torch.randn(shape, dtype=torch.float64, device=device)


@over([c for c in CONTRACT if c.index is None and c.maps is None and not c.channel_fill])
def test_unbatched(case, device):
    # With as many channels as rows of points, splat's arguments would read as a batch too.
    case = case.but(shape=(case.shape[0], 7, *case.shape[2:]))
    function, tensors = case.function(functional, device), list(case.tensors(device).values())
    batched = output_and_gradients(function, [tensor[:1] for tensor in tensors])
    unbatched = output_and_gradients(function, [tensor[0] for tensor in tensors])
    assert_same(unbatched, [result[0] for result in batched])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@over(BASICS)
def test_empty_batch(case, dtype, device):
    tensors = [tensor[:0] for tensor in case.but(dtype=dtype).tensors(device).values()]
    output, *gradients = output_and_gradients(case.function(functional, device), tensors)
    assert len(output) == 0
    assert [gradient.shape for gradient in gradients] == [tensor.shape for tensor in tensors]


def test_nothing_to_sample_gives_zero_gradients(device):
    image, nobody = randn(device, 2, 3, 4, 5), torch.zeros(0, dtype=torch.int64, device=device)
    calls = [
        (grid_sample, image, randn(device, 2, 0, 2)),
        (grid_sample, image[:, :0], randn(device, 2, 3, 3, 2)),
        (warp, image[:, :0], randn(device, 2, 2, 3)),
        (lambda *t: warp(*t, index=nobody), image, randn(device, 0, 2, 3)),
        (lambda *t: splat(*t, (4, 5)), randn(device, 2, 3, 0), randn(device, 2, 0, 2)),
    ]
    with deterministic():
        for function, *tensors in calls:
            assert not any(result.any() for result in output_and_gradients(function, tensors))


@pytest.mark.parametrize("points", [(), (7,), (2, 3), (2, 1, 3), (2, 2, 2, 3)], ids=str)
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_any_number_of_point_axes(rank, points, device):
    for op in ("grid_sample", "splat"):
        case = Case(op, (2, 3, *(4, 5, 6)[:rank]), points, motion="random")
        check_against_reference(case, device)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
@pytest.mark.parametrize("op", [grid_sample, warp])
def test_index_is_like_indexing_first(op, dtype, device):
    index = torch.tensor([3, 9, 0, 9, 3, 9, 3, 9], dtype=dtype, device=device)[::2]
    coordinates = randn(device, 4, 2, 3) if op is warp else randn(device, 4, 6, 2)
    tensors = [randn(device, 5, 2, 4, 5), coordinates]
    assert_same(
        output_and_gradients(lambda image, where: op(image, where, index=index), tensors),
        output_and_gradients(lambda image, where: op(image[index], where), tensors),
    )


def test_one_grid_or_theta_serves_every_index(device):
    for op in ("grid_sample", "warp", "splat"):
        check_against_reference(Case(op, (3, 2, 4, 5), (3, 3), index=(2, 0, 2), maps=1), device)


def test_thousands_of_text_crops(device):
    index = tuple(torch.randint(3, (2000,)).tolist())
    options = {"padding_mode": "cutoff", "align_corners": True}
    case = Case("grid_sample", (4, 3, 20, 30), (2, 8), options, index=index, dtype=torch.float32)
    check_against_reference(case, device)


@pytest.mark.parametrize(
    "size",
    [
        [3, 4],
        torch.Size([3, 4]),
        (np.int64(3), np.int32(4)),
        np.array([3, 4]),
        torch.tensor([3, 4]),
        (torch.tensor(3), 4),
    ],
    ids=repr,
)
def test_forms_of_size(size, device):
    image, theta = randn(device, 1, 2, 5, 5), randn(device, 1, 2, 3)
    assert affine_grid(theta, size).shape == (1, 3, 4, 2)
    assert warp(image, theta, size).shape == (1, 2, 3, 4)
    assert resize(image, size).shape == (1, 2, 3, 4)
    assert splat(image, randn(device, 1, 5, 5, 2), size).shape == (1, 2, 3, 4)


@pytest.mark.parametrize(
    ("spelling", "mode"), [("linear", "bilinear"), ("trilinear", "bilinear"), ("cubic", "bicubic")]
)
@over(_WITH_IMAGE)
def test_spellings_of_modes(case, spelling, mode, device):
    tensors = case.tensors(device).values()
    results = [case.with_options(mode=m).function(functional)(*tensors) for m in (spelling, mode)]
    assert_same(*results)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64], ids=str)
@pytest.mark.parametrize("layout", ["planar", "channels_last"])
@pytest.mark.parametrize("spatial", [(9,), (6, 9), (4, 6, 9)], ids=str)
@over(_WITH_IMAGE)
def test_memory_format_is_kept(case, spatial, layout, dtype, device):
    """In the gradient too, whatever the format of the gradient that arrives."""
    case = case.but(shape=(2, 3, *spatial), size=(5,) * len(spatial), layout=layout, dtype=dtype)
    results = output_and_gradients(case.function(functional), case.tensors(device).values())
    has_format = is_channels_last if layout == "channels_last" else torch.Tensor.is_contiguous
    assert has_format(results[0]) and has_format(results[1])


@over(_WITH_IMAGE)
def test_expanded_images(case, device):
    image, *rest = case.but(dtype=torch.float32).tensors(device).values()
    for axis in range(image.dim()):
        expanded = image.narrow(axis, 0, 1).expand(image.shape)
        assert_same(
            output_and_gradients(case.function(functional), [expanded, *rest]),
            output_and_gradients(case.function(functional), [expanded.contiguous(), *rest]),
            1e-5,
        )


def test_lazily_negated_view(device):
    image = torch.randn(1, 1, 4, 5, dtype=torch.complex64, device=device).conj().imag
    assert_same(warp(image, torch.eye(2, 3, device=device)[None]), image.resolve_neg(), 0)


@pytest.mark.parametrize("layout", ["planar", "channels_last"])
@pytest.mark.parametrize("leading", [(66000, 2), (2, 66000)], ids=["batch", "channels"])
@over([*(Case(op, (), (2, 3)) for op in ("grid_sample", "warp", "splat")), resize_case((), (2, 3))])
def test_over_65535(case, leading, layout, device):
    case = case.but(shape=(*leading, 3, 2), layout=layout, dtype=torch.float32)
    check_against_reference(case, device, longest_sum=leading[1])


@over(
    [
        Case("affine_grid", (66000, 1, 2, 2), (2, 3)),
        Case("affine_grid", (1, 1, 2, 2, 2), (66000, 1, 2)),
        Case("warp", (1, 1, 9, 9), (600_000, 1)),
        Case("grid_sample", (1, 1, 5, 5, 5), (66000, 1, 2), motion="random"),
        Case("warp", (2, 1, 4, 4), (2, 2), index=(1, 0, 1) * 22000),
        resize_case((1, 1, 300_000, 2), (600_000, 1)),
        resize_case((1, 1, 33000, 2, 2), (66000, 1, 2)),
    ]
)
def test_other_axes_over_65535(case, device):
    check_against_reference(case.but(dtype=torch.float32), device, longest_sum=66000)
