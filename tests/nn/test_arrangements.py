import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import stnkit
from stnkit.functional import resize, warp
from stnkit.models import FullyConnected
from stnkit.models.backends import apply_backend
from stnkit.nn import find_views
from tests.nn.families import Constant, centres, make, noise

ARRANGEMENTS = {
    "parallel": lambda *given, **options: stnkit.ParallelTransformer(*given, heads=3, **options),
    "recurrent": lambda *given, **options: stnkit.RecurrentTransformer(
        *given, steps=3, features=32, **options
    ),
    "inverse_compositional": lambda *given, **options: stnkit.InverseCompositionalTransformer(
        *given, steps=3, **options
    ),
}


def arranged(arrangement, family, shape, hidden=(), **options):
    transformer = arrangement(nn.Sequential(), family, shape[1:], **options)
    transformer.localizer.append(FullyConnected(shape, transformer.num_localizer_outputs, hidden))
    transformer.start_at_identity()
    return transformer


def fit(model, loss, steps=120, rate=0.01):
    optimizer = torch.optim.Adam(model.parameters(), rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
        schedule.step()


def blobs(positions):
    """From (N, C, 2) positions to (N, C, 10, 10) images."""
    squares = (centres((10, 10)).float() - positions[:, :, None, None]).square().sum(-1)
    return (-squares / 0.2).exp()


@pytest.mark.parametrize("kind", ARRANGEMENTS)
def test_it_starts_at_the_identity(kind):
    transformer = arranged(ARRANGEMENTS[kind], stnkit.Affine(), (2, 5, 6))
    images = torch.rand(4, 2, 5, 6)
    assert torch.equal(transformer(images), images.repeat(1, transformer.num_crops, 1, 1))


@pytest.mark.parametrize("backend", ["stnkit", "torch"])
@pytest.mark.parametrize(
    ("name", "shape", "fused"),
    [
        ("projective", (2, 5, 6), True),
        ("rigid", (2, 4, 5, 3), False),
        ("thin_plate", (2, 5, 6), True),
    ],
)
@pytest.mark.parametrize("kind", ARRANGEMENTS)
def test_the_output_is_the_final_views(device, kind, name, shape, fused, backend):
    family = make(name, len(shape) - 1)
    transformer = arranged(
        ARRANGEMENTS[kind], family, shape, fused=fused, antialias=backend == "stnkit"
    ).to(device, torch.float64)
    for parameter in transformer.parameters():
        nn.init.normal_(parameter, std=0.02)
    images = noise(4, *shape).to(device)
    views = find_views(nn.Sequential(transformer), images)
    part = "head" if kind == "parallel" else "step"
    assert [view.name for view in views] == [f"0/{part}{number}" for number in (1, 2, 3)]
    assert not torch.allclose(views[1].output, views[2].output)
    twin = copy.deepcopy(transformer)
    apply_backend(twin, backend)
    torch.testing.assert_close(twin(images), torch.cat([v.output for v in views if v.final], 1))


def test_parallel_heads_keep_no_copy_of_the_images():
    transformer = stnkit.ParallelTransformer(
        Constant(torch.zeros(16)), stnkit.Translation(), (2, 2), heads=8
    )
    images, saved = torch.rand(2, 1, 16, 16), []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        transformer(images)
    assert max(tensor.numel() for tensor in saved) == images.numel()


def test_inverse_composition_refines_in_the_warps_own_frame():
    step = torch.tensor([-0.5, 0, 0.5, 0, -0.5, 0])
    transformer = ARRANGEMENTS["inverse_compositional"](Constant(step), stnkit.Affine(), (4, 4))
    matrix = transformer.localize(torch.rand(1, 1, 8, 8)).matrix
    assert matrix.tolist() == [[[0.125, 0, 0.875], [0, 0.125, 0]]]


def test_a_transformer_called_twice_has_two_names():
    transformer = arranged(stnkit.SpatialTransformer, stnkit.Affine(), (1, 4, 4))
    views = find_views(nn.Sequential(transformer, transformer), torch.rand(1, 1, 4, 4))
    assert [view.name for view in views] == ["0", "0/call2"]


@pytest.mark.parametrize("kind", ["single", *ARRANGEMENTS])
def test_finding_the_views_changes_neither_the_output_nor_the_localizers_work(kind):
    arrangement = ARRANGEMENTS.get(kind, stnkit.SpatialTransformer)
    transformer, images = arranged(arrangement, stnkit.Affine(), (2, 5, 6)), torch.rand(4, 2, 5, 6)
    for parameter in transformer.parameters():
        nn.init.normal_(parameter, std=0.02)
    outputs, calls = [], []
    transformer.register_forward_hook(lambda module, args, output: outputs.append(output))
    transformer.localizer.register_forward_hook(lambda *_: calls.append(len(outputs)))
    transformer(images)
    find_views(transformer, images)
    assert calls.count(0) == calls.count(1)
    torch.testing.assert_close(*outputs)


def test_a_subclass_with_its_own_forward_has_views():
    class Doubling(stnkit.SpatialTransformer):
        def forward(self, input):
            return 2 * self.sample(input, self.localize(input))

    images = torch.rand(1, 1, 4, 4)
    (view,) = find_views(arranged(Doubling, stnkit.Affine(), (1, 4, 4)), images)
    assert torch.equal(view.output, images)


@pytest.mark.parametrize("kind", ["parallel", "recurrent"])
def test_each_crop_learns_to_find_its_own_object(kind):
    transformer = arranged(ARRANGEMENTS[kind], stnkit.Translation(), (3, 10, 10))
    centred = blobs(torch.zeros(32, 3, 2))
    fit(
        transformer,
        lambda: F.mse_loss(transformer(blobs(0.8 * torch.rand(32, 3, 2) - 0.4))[:, ::4], centred),
        150,
    )
    positions = 0.8 * torch.rand(200, 3, 2) - 0.4
    found = torch.stack([t.matrix[..., 2] for t in transformer.transforms(blobs(positions))], 1)
    assert (found - positions).abs().mean() < positions.abs().mean() / 4


def test_inverse_composition_beats_one_step_with_the_same_weights_to_learn():
    template = resize(noise(1, 1, 5, 5).float(), (12, 12), "bicubic")

    def batch():
        theta = stnkit.Rigid()(0.8 * torch.rand(32, 3) - 0.4).matrix
        return warp(template, theta, padding_mode="border"), theta

    def miss(arrangement):
        transformer = arranged(arrangement, stnkit.Rigid(), (1, 12, 12), padding_mode="border")

        def loss():
            images, theta = batch()
            both = stnkit.nn.MatrixMap(theta) @ transformer.localize(images)
            return (both.matrix - torch.eye(2, 3)).abs().mean()

        fit(transformer, loss, 200, 0.002)
        return sum(loss().item() for _ in range(8))

    assert miss(ARRANGEMENTS["inverse_compositional"]) < miss(stnkit.SpatialTransformer) / 2


def test_a_localizer_learns_from_a_guide_what_the_input_does_not_show():
    transformer = stnkit.SpatialTransformer(nn.Linear(2, 2), stnkit.Translation(), (10, 10))
    transformer.start_at_identity()
    images = blobs(torch.zeros(32, 1, 2))

    def loss():
        wanted = 0.8 * torch.rand(32, 1, 2) - 0.4
        return F.mse_loss(transformer(images, guide=wanted[:, 0]), blobs(wanted))

    fit(transformer, loss, rate=0.05)
    torch.testing.assert_close(transformer.localizer.weight, -torch.eye(2), rtol=0, atol=0.03)


def test_wrong_arguments_are_named():
    with pytest.raises(ValueError, match="heads must be a whole number"):
        stnkit.ParallelTransformer(nn.Identity(), stnkit.Affine(), (4, 4), heads=0)
    transformer = stnkit.ParallelTransformer(Constant(torch.zeros(6)), stnkit.Affine(), (4, 4))
    with pytest.raises(ValueError, match=r"localizer's output must be \(N, 12\), got \(2, 6\)"):
        transformer(torch.rand(2, 1, 4, 4))
    with pytest.raises(ValueError, match=r"size must have 3 spatial lengths, got \(4, 4\)"):
        stnkit.SpatialTransformer(nn.Identity(), stnkit.Affine(3), (4, 4))
