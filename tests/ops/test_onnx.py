"""Exported models give the kernels' results in onnxruntime, at other batch sizes too."""

import math

import pytest
import torch

from stnkit.functional import affine_grid, grid_sample, interpolate, resize, splat, warp

from .checks import assert_same

onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("onnxscript")


def arguments(batch, height=9):
    """An image, a grid with non-finite points and ties, and a projective theta."""
    grid = torch.randn(batch, 4, 5, 2)
    grid[0, 0, :, 0] = torch.tensor([math.nan, math.inf, -math.inf, 1.25, -1.5])
    return torch.randn(batch, 3, height, 8), grid, torch.eye(3) + 0.5 * torch.randn(batch, 3, 3)


def native_samplers(image, grid, theta):
    return (
        grid_sample(image, grid, "bicubic", "border", True),
        grid_sample(image.half(), grid, "bilinear", "reflection").float(),
        grid_sample(image[:1], grid, "nearest"),
        warp(image, theta[:, :2], (4, 5)),
    )


def native_resizes(image, grid, theta):
    return (
        resize(image, (4, 15)),
        resize(image, (3, 1), "bicubic"),
        interpolate(image, scale_factor=2, mode="bicubic", align_corners=True),
        interpolate(image[:, None], 5, mode="trilinear"),
    )


def other_samplers(image, grid, theta):
    index = (theta[:, 0, 0] > 100).long()
    return (
        grid_sample(image, grid, "nearest", ("reflection", "circular")),
        grid_sample(image > 0, grid, "nearest", "cutoff", index=index, fill=1),
        grid_sample(image[:, 0], grid[:, 0, :, :1], padding_mode="constant", fill=2.0),
        splat(image[:, 0, :, :5], grid[:, 0, :, :1], (6,), coordinates="pixel"),
        affine_grid(theta, (4, 5)).clamp(-9, 9),
    )


def antialiased(image, grid, theta):
    return (warp(image, theta[:, :2], (4, 3), padding_mode="border", antialias=True),)


def other_resizes(image, grid, theta):
    return (
        resize(image, (4, 15), "lanczos", align_corners=True),
        resize(image, scale_factor=(0.7,)),
        resize(image, (4, 3), "area"),
        resize((image > 0).long(), (7, 13), "nearest-exact"),
    )


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, image, grid, theta):
        return self.function(image, grid, theta)


@pytest.mark.parametrize(
    ("function", "native", "heights"),
    [
        (native_samplers, ["GridSample"] * 4, (9, 9)),
        (native_resizes, ["Resize"] * 4, (14, 3)),
        (other_samplers, [], (9, 9)),
        (antialiased, [], (9, 9)),
        (other_resizes, [], (14, 3)),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_onnxruntime_agrees(function, native, heights):
    dynamic = torch.export.Dim.DYNAMIC
    image_axes = {0: dynamic} if heights == (9, 9) else {0: dynamic, 2: dynamic}
    model = torch.onnx.export(
        Model(function).eval(),
        arguments(2),
        dynamic_shapes=(image_axes, {0: dynamic}, {0: dynamic}),
        dynamo=True,
        verbose=False,
    ).model_proto
    assert {node.domain for node in model.graph.node} == {""}
    assert [n.op_type for n in model.graph.node if n.op_type in ("GridSample", "Resize")] == native

    session = onnxruntime.InferenceSession(model.SerializeToString())
    for batch, height in zip((5, 1), heights, strict=True):
        tensors = dict(zip(("image", "grid", "theta"), arguments(batch, height), strict=True))
        outputs = session.run(None, {i.name: tensors[i.name].numpy() for i in session.get_inputs()})
        for number, (theirs, ours) in enumerate(zip(outputs, function(**tensors), strict=True)):
            is_half = function is native_samplers and number == 1
            assert_same(torch.from_numpy(theirs), ours, 1e-3 if is_half else 2e-5)


@pytest.mark.filterwarnings("ignore")
def test_the_torchscript_exporter_is_refused_by_name(tmp_path):
    with pytest.raises(NotImplementedError, match="dynamo=True"):
        torch.onnx.export(Model(native_resizes), arguments(2), tmp_path / "m.onnx", dynamo=False)
