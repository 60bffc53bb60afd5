import pytest
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.loggers.logger import DummyLogger
from torch import nn
from torch.utils.data import DataLoader

from stnkit import Affine, SpatialTransformer
from stnkit.data import DistortedImages, RotateTranslateScale
from stnkit.nn import find_views
from stnkit.training.checkpoints import load_model
from stnkit.training.classification import Classification
from stnkit.training.diagnostics import measure
from stnkit.training.pictures import grid_picture, mean_picture, region_picture


def view_of(images, *matrices):
    class Fixed(nn.Module):
        def forward(self, images):
            return (torch.tensor(matrices) - torch.eye(2, 3)).flatten(1)

    (view,) = find_views(SpatialTransformer(Fixed(), Affine(), (8, 8)), images)
    return view


def test_the_figures_of_known_transforms():
    half_off, mirrored_crop = [[1, 0, 1], [0, 1, 0]], [[-0.5, 0, 0], [0, 0.5, 0]]
    figures = measure(view_of(torch.zeros(2, 1, 8, 8), half_off, mirrored_crop))
    assert {name: value.item() for name, value in figures.items()} == pytest.approx(
        {"off_image_percent": 25, "folded_percent": 50, "determinant": (1 - 0.25) / 2}
    )


def test_lines_are_drawn_where_the_transformer_reads():
    view = view_of(torch.zeros(1, 1, 8, 8), [[0.25, 0, 0.5], [0, 0.5, 0]])
    for picture, lines in [(region_picture(view), 2), (grid_picture(view), 7)]:
        rows, columns = picture.any(0).nonzero().T
        assert [rows.min(), rows.max(), columns.min(), columns.max()] == [28, 84, 70, 98]
        assert (picture[0] == 1).nonzero()[:, 0].unique().tolist() == [28]
        assert picture[1, 30].count_nonzero() == lines


def test_alignment_sharpens_each_class_mean():
    images = torch.zeros(3, 1, 8, 8)
    images[0, 0, 2, 1] = images[1, 0, 2, 3] = images[2, 0, 6, 6] = 1
    left, right, still = ([[1, 0, shift], [0, 1, 0]] for shift in (-0.25, 0.25, 0))
    sheet = mean_picture(view_of(images, left, right, still), torch.tensor([4, 4, 7]))
    lit = [
        sheet[0, top : top + 112 : 14, side : side + 112 : 14].nonzero().tolist()
        for side in (4, 120)
        for top in (4, 116)
    ]
    assert lit == [[[2, 1], [2, 3]], [[2, 2]], [[6, 6]], [[6, 6]]]


@pytest.mark.parametrize(
    ("arrangement", "parts"),
    [("parallel", ["head1", "head2"]), ("inverse_compositional", [f"step{n}" for n in "1234"])],
)
def test_every_head_and_step_is_logged(train, events, curve, arrangement, parts):
    folder = train(f"model/arrangement={arrangement}", "trainer.max_steps=2")
    tags = events(folder).Tags()
    for kind, names in [
        ("images", ["regions", "grid", "means"]),
        ("scalars", ["off_image_percent", "folded_percent", "determinant"]),
    ]:
        assert {f"transformer/{p}/{name}" for p in parts for name in names} <= set(tags[kind])
    norms = curve(folder, "transformer/gradient_norm")
    assert list(norms) == [1] and norms[1] > 0


def test_the_gradient_norm_is_the_fixed_batchs_and_changes_no_weight(train, curve, saved, device):
    common = ["trainer.val_check_interval=2", "+model.localizer.batch_norm=true"]
    common.append(f"trainer.accelerator={device.type}")
    folder = train(*common)
    model = load_model(folder / "checkpoints/last.ckpt")
    images, labels = next(
        iter(DistortedImages("digits", ".", RotateTranslateScale(), 16).val_dataloader())
    )
    nn.functional.cross_entropy(model(images[:16]), labels[:16], label_smoothing=0.1).backward()
    expected = torch.cat(
        [weight.grad.flatten() for weight in model.transformer.parameters()]
    ).norm()
    norms = curve(folder, "transformer/gradient_norm")
    tolerance = 1e-4 if device.type == "cpu" else 0.1  # cuDNN's convolutions use TF32.
    assert list(norms) == [1, 3]
    assert norms[3] == pytest.approx(expected.item(), rel=tolerance)
    if device.type == "cpu":
        unwatched = train(*common, "+trainer.limit_val_batches=0")
        weights = [saved(run)["state_dict"] for run in (folder, unwatched)]
        torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_frozen_and_recurrent_models_validate_outside_a_run(device):
    class Rows(nn.GRU):
        def forward(self, images):
            return super().forward(images[:, 0])[0][:, -1]

    frozen, learning = (
        SpatialTransformer(Rows(6, 6, batch_first=True), Affine(), (6, 6)) for _ in "ab"
    )
    model = nn.Sequential(frozen.requires_grad_(False), learning, nn.Flatten())
    logger, logged = DummyLogger(), {}
    logger.log_metrics = lambda metrics, step: logged.update(metrics)
    Trainer(accelerator=device.type, devices=1, logger=logger, enable_progress_bar=False).validate(
        Classification(model, torch.optim.SGD, abs),
        DataLoader([(torch.rand(1, 6, 6), label) for label in range(3)], 3),
        verbose=False,
    )
    assert [name for name in logged if "gradient" in name] == ["1/gradient_norm"]
    assert logged["1/gradient_norm"] > 0
