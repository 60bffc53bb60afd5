"""Layers hold settings, and their functions do the work."""

import copy
import inspect
import pickle

import pytest
import torch

import stnkit
from stnkit import functional

from .checks import assert_same, output_and_gradients

_SAMPLING = {
    "mode": "bicubic",
    "padding_mode": ("constant", "circular"),
    "align_corners": True,
    "fill": (1.0, 2.0, 3.0),
}
_IMAGE, _THETA = (2, 3, 6, 7), (2, 2, 3)
_LAYERS = [
    (stnkit.AffineGrid, functional.affine_grid, {"size": (4, 5), "align_corners": True}, [_THETA]),
    (
        stnkit.GridSampler,
        functional.grid_sample,
        {**_SAMPLING, "coordinates": "pixel"},
        [_IMAGE, (2, 4, 5, 2)],
    ),
    (stnkit.Warp, functional.warp, {**_SAMPLING, "size": (4, 5)}, [_IMAGE, _THETA]),
    (stnkit.AntialiasResize, functional.resize, {"size": (3, 4), "mode": "lanczos"}, [_IMAGE]),
    (
        stnkit.AntialiasResize,
        functional.resize,
        {"scale_factor": 0.6, "antialias": False, "align_corners": True},
        [_IMAGE],
    ),
]

layers = pytest.mark.parametrize(
    ("layer", "function", "options", "shapes"), _LAYERS, ids=[row[0].__name__ for row in _LAYERS]
)


@layers
def test_layer_is_its_function(layer, function, options, shapes, device):
    tensors = [torch.randn(shape, dtype=torch.float64, device=device) for shape in shapes]
    expected = output_and_gradients(lambda *t: function(*t, **options), tensors)
    module = layer(**options).to(device)
    for twin in (module, copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        assert_same(output_and_gradients(twin, tensors), expected)


@layers
def test_layer_has_its_functions_options_and_defaults(layer, function, options, shapes):
    def defaults(callable):
        return {name: p.default for name, p in inspect.signature(callable).parameters.items()}

    tensors = ("input", "grid", "theta", "index")
    assert defaults(layer) == {k: v for k, v in defaults(function).items() if k not in tensors}


@layers
def test_layer_shows_its_options_and_has_no_state(layer, function, options, shapes):
    module = layer(**options)
    assert not module.state_dict()
    assert all(f"{name}={value!r}" in repr(module) for name, value in options.items())


def test_index_goes_through_forward(device):
    image, theta = (torch.randn(shape, device=device).double() for shape in (_IMAGE, (3, 2, 3)))
    index = torch.tensor([1, 1, 0], device=device)
    expected = functional.warp(image[index], theta, (4, 5))
    assert_same(stnkit.Warp((4, 5))(image, theta, index), expected)
    grid = stnkit.AffineGrid((4, 5))(theta)
    assert_same(stnkit.GridSampler()(image, grid, index=index), expected)
