import itertools
import socket

import hydra
import pytest
import torch

from stnkit.cli.locations import CONFIG_DIR, shipped_configs
from stnkit.data import (
    Addition,
    Cluttered,
    DistortedImages,
    Elastic,
    Perspective,
    RotateTranslateScale,
    Row,
)
from stnkit.data.batches import DistortedPass, TrainingStream
from stnkit.data.sources import SOURCES, LabelledImages, load_digits

DISTORTIONS = sorted(path.stem for path in CONFIG_DIR.glob("data/distortion/*.yaml"))


def joined(batches, count=None):
    images, labels = zip(*itertools.islice(batches, count), strict=True)
    return torch.cat(images), torch.cat(labels)


def numbered_stream(batch_size=4, seed=0, device="cpu", **options):
    images = torch.rand(10, 1, 28, 28, generator=torch.Generator().manual_seed(0))
    data = LabelledImages(images, torch.arange(10)).to(device)
    return TrainingStream(data, RotateTranslateScale(), batch_size, seed, **options)


def distort(distortion, images, index=None):
    index = torch.arange(len(images))[:, None] if index is None else index
    parameters = distortion.draw(len(index), images.shape[2:], torch.Generator().manual_seed(0))
    return distortion.apply(images, index, parameters)


def configured(name):
    with shipped_configs():
        config = hydra.compose("train", [f"data/distortion={name}"])
    return hydra.utils.instantiate(config.data.distortion, _convert_="all")


def centroids_px(canvases):
    """The (x, y) of each channel's centre of mass, from the canvas's centre."""
    x, y = (torch.arange(length) - (length - 1) / 2 for length in canvases.shape[:1:-1])
    moments = torch.stack([canvases.sum(2) @ x, canvases.sum(3) @ y], -1)
    return moments / canvases.sum((2, 3))[..., None]


def test_no_source_digit_is_in_two_splits():
    splits = load_digits()
    parts = [splits.train, splits.validation, splits.test]
    assert [len(part) for part in parts] == [1167, 270, 360]
    assert len(torch.cat([part.images for part in parts]).unique(dim=0)) == 1797


def test_rts_covers_its_ranges_and_keeps_shapes_on_any_canvas():
    theta = RotateTranslateScale((40, 60)).draw(5000, (28, 20), torch.Generator().manual_seed(0))
    theta_px = (
        theta.view(-1, 2, 3) * torch.tensor([[10.0], [14.0]]) / torch.tensor([30.0, 20.0, 1.0])
    )
    forward = theta_px[:, :, :2].inverse()
    scale = forward.det().sqrt()
    degrees = torch.atan2(forward[:, 1, 0], forward[:, 0, 0]).rad2deg()
    shift_px = -forward @ theta_px[:, :, 2:]
    torch.testing.assert_close(forward @ forward.mT, scale[:, None, None] ** 2 * torch.eye(2))
    assert torch.stack(scale.aminmax()).tolist() == pytest.approx([0.7, 1.2], rel=0.005)
    assert torch.stack(degrees.aminmax()).tolist() == pytest.approx([-45, 45], rel=0.005)
    assert torch.stack(shift_px.aminmax()).tolist() == pytest.approx([-7, 7], rel=0.005)


def test_no_distortion_centres_the_image():
    distortion = RotateTranslateScale((42, 42), 0, 1, 1, 0)
    images = torch.rand(2, 1, 28, 28)
    canvas = distort(distortion, images)
    torch.testing.assert_close(canvas, torch.nn.functional.pad(images, [7] * 4))


def test_perspective_moves_each_corner_by_the_deviation():
    generator = torch.Generator().manual_seed(0)
    theta = Perspective((40, 60), 0.5, 0.5, 3).draw(5000, (20, 30), generator).view(-1, 3, 3)
    corners = torch.tensor([[-1.0, 1, 1, -1], [-1, -1, 1, 1], [1, 1, 1, 1]])
    read = theta @ corners
    # A canvas twice the image's size, at half scale, spans four images.
    moved_px = (read[:, :2] / read[:, 2:] / 4 - corners[:2]) * torch.tensor([[30.0], [20.0]])
    torch.testing.assert_close(moved_px.flatten(1).T.cov(), 9 * torch.eye(8), atol=0.6, rtol=0)
    assert moved_px.mean(0).abs().max() < 0.15


def test_elastic_moves_each_lattice_point_by_the_deviation():
    # On ramps, a pixel's value is the position that it read.
    steps = torch.arange(90.0) - 44.5
    ramps = torch.stack(torch.meshgrid(steps, steps, indexing="xy"))[None]
    canvases = distort(Elastic((45, 63), 0.8, 0.8, 2, 3), ramps, torch.zeros(2000, 1).long())
    # Only the middle point of a 3x3 lattice is at a pixel's centre.
    moved_px = 0.8 * canvases[:, :, 22, 31]
    torch.testing.assert_close(moved_px.T.cov(), 4 * torch.eye(2), atol=0.4, rtol=0)
    assert (0.8 * canvases[:, :, 32, 11]).mean(0).tolist() == pytest.approx([-20, 10], abs=0.15)


def test_addition_labels_the_sum_of_independent_channels():
    digits = LabelledImages(
        torch.arange(10.0).view(10, 1, 1, 1).repeat(1, 1, 28, 28), torch.arange(10)
    )
    addition = Addition(RotateTranslateScale())
    order = torch.arange(10).repeat(20)
    images, labels = joined(DistortedPass(digits, order, addition, 64, torch.Generator()))
    terms = images.amax((2, 3)).round()
    assert torch.equal(terms.sum(1).long(), labels)
    assert (terms[:, 0] != terms[:, 1]).all()
    assert addition.count_classes(10) == 19
    assert not (images[:, 0] > 0).eq(images[:, 1] > 0).flatten(1).all(1).any()


def test_a_row_is_whole_ordered_and_straight():
    # Each source lights a channel of its own.
    squares = torch.eye(3).view(3, 3, 1, 1).repeat(1, 1, 28, 28)
    canvases = distort(Row(), squares, torch.arange(3).repeat(300, 1))
    torch.testing.assert_close(canvases.sum((2, 3)), torch.full((300, 3), 784.0))
    steps_px = centroids_px(canvases).diff(dim=1)
    torch.testing.assert_close(steps_px[:, 0], steps_px[:, 1], atol=1e-3, rtol=0)
    assert steps_px[..., 0].flatten().tolist() == pytest.approx([28] * 600, abs=1e-3)
    assert torch.stack(steps_px[..., 1].aminmax()).tolist() == pytest.approx([-28, 28], abs=1)


def test_clutter_is_whole_patches_of_the_other_images_anywhere():
    images = torch.stack([torch.zeros(1, 28, 20), torch.full((1, 28, 20), 0.125)])
    clutter = Cluttered(RotateTranslateScale((30, 50)))
    canvases = distort(clutter, images, torch.tensor([0] + 6 * [1]).repeat(500, 1))
    assert canvases.sum((1, 2, 3)).tolist() == [6 * 36 * 0.125] * 500
    assert canvases.amax(0).min() > 0


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Row((100, 60)), r"canvas_size must be at least \(72, 72\)"),
        (lambda: Cluttered(Row(), patch_px=25), "patch_px must .* at most 24, got 25"),
        (lambda: Addition({"max_degrees": 3}), "term must be a stnkit.data.Distortion"),
    ],
)
def test_an_impossible_distortion_is_refused_at_once(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        DistortedImages("digits", ".", make(), 8)


@pytest.mark.parametrize("name", DISTORTIONS)
def test_evaluation_data_ignore_the_seed_and_the_batch_size(name):
    first = DistortedImages("digits", ".", configured(name), 8, 500, 2, seed=0)
    second = DistortedImages("digits", ".", configured(name), 32, 77, 2, seed=5)
    for loader, count in [("val_dataloader", 540), ("test_dataloader", 720)]:
        images, labels = joined(getattr(first, loader)())
        torch.manual_seed(count)
        torch.testing.assert_close(joined(getattr(second, loader)()), (images, labels))
        assert len(images.sum((1, 2, 3), dtype=torch.float64).unique()) == count
        assert (images.shape[1:], labels.shape[1:]) == (first.input_shape, first.label_shape)
        assert 0 <= labels.min() < labels.max() < first.num_classes


def test_each_pass_shows_every_image_under_a_new_distortion():
    images, labels = joined(numbered_stream(batch_size=5), 4)
    assert sorted(labels[:10].tolist()) == sorted(labels[10:].tolist()) == list(range(10))
    assert labels[:10].tolist() != labels[10:].tolist()
    assert len(images.unique(dim=0)) == 20


@pytest.mark.parametrize("start", [1, 2, 5])
def test_a_stream_starts_anywhere(start, device):
    whole, _ = joined(numbered_stream(device=device), start + 3)
    rest, _ = joined(numbered_stream(start=start, device=device), 3)
    assert torch.equal(rest, whole[4 * start :])


@pytest.mark.parametrize("change", [{"seed": 1}, {"rank": 1}])
def test_seeds_and_ranks_draw_different_data(change):
    assert not torch.equal(joined(numbered_stream(**change), 1)[0], joined(numbered_stream(), 1)[0])


@pytest.mark.parametrize("name", DISTORTIONS)
def test_a_gpu_evaluates_on_the_same_data(cuda, name):
    data, order = load_digits().test, torch.arange(360)
    expected, actual = (
        joined(DistortedPass(data.to(on), order, configured(name), 50, torch.Generator()))
        for on in ("cpu", cuda)
    )
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0, check_device=False)


@pytest.mark.parametrize("name", DISTORTIONS)
def test_the_training_stream_never_waits_for_the_gpu(cuda, name):
    batches = iter(TrainingStream(load_digits().train.to(cuda), configured(name), 256, 0))
    next(batches)
    torch.cuda.set_sync_debug_mode("error")
    try:
        images, labels = joined(batches, 10)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert images.is_cuda and labels.is_cuda
    assert 0.01 < images.mean() < 0.5


def test_a_batch_may_be_larger_than_the_data():
    assert joined(numbered_stream(batch_size=25), 2)[0].shape == (50, 1, 42, 42)


@pytest.mark.parametrize("source", ["mnist", "fashion_mnist"])
def test_idx_validation_comes_from_the_training_file(idx_root, source):
    splits = SOURCES[source](idx_root)
    assert (len(splits.train), len(splits.test)) == (44, 10)
    assert (255 * splits.validation.images[:, 0, 0, 0]).tolist() == pytest.approx([44, 45, 46, 47])
    assert splits.validation.labels.tolist() == [4, 5, 6, 7]


def test_a_download_cannot_hang(tmp_path, monkeypatch):
    timeouts = []

    def time_out(url, **kwargs):
        timeouts.append(socket.getdefaulttimeout())
        raise TimeoutError

    monkeypatch.setattr("torchvision.datasets.mnist.download_and_extract_archive", time_out)
    with pytest.raises(FileNotFoundError, match="could not be downloaded"):
        SOURCES["mnist"](tmp_path)
    assert timeouts == [5]
    assert socket.getdefaulttimeout() is None


@pytest.mark.parametrize("kept_bytes", [0, 1000])
def test_a_damaged_file_is_reported(idx_root, kept_bytes):
    file = idx_root / "MNIST/raw/train-images-idx3-ubyte"
    file.write_bytes(file.read_bytes()[:kept_bytes])
    with pytest.raises(OSError, match=r"MNIST files in .* cannot be read"):
        SOURCES["mnist"](idx_root)
