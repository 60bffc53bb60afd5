import itertools
import socket

import pytest
import torch

from stnkit.data import DistortedImages, RotateTranslateScale
from stnkit.data.batches import TrainingStream
from stnkit.data.sources import SOURCES, LabelledImages, load_digits


def joined(batches, count=None):
    images, labels = zip(*itertools.islice(batches, count), strict=True)
    return torch.cat(images), torch.cat(labels)


def numbered_stream(batch_size=4, seed=0, device="cpu", **options):
    images = torch.rand(10, 1, 28, 28, generator=torch.Generator().manual_seed(0))
    data = LabelledImages(images, torch.arange(10)).to(device)
    return TrainingStream(data, RotateTranslateScale(), batch_size, seed, **options)


def test_no_source_digit_is_in_two_splits():
    splits = load_digits()
    parts = [splits.train, splits.validation, splits.test]
    assert [len(part) for part in parts] == [1167, 270, 360]
    assert len(torch.cat([part.images for part in parts]).unique(dim=0)) == 1797


def test_rts_covers_its_ranges_and_keeps_shapes_on_any_canvas():
    theta = RotateTranslateScale((40, 60)).draw(5000, (28, 20), torch.Generator().manual_seed(0))
    theta_px = theta * torch.tensor([[10.0], [14.0]]) / torch.tensor([30.0, 20.0, 1.0])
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
    canvas = distortion.apply(images, distortion.draw(2, (28, 28), torch.Generator()))
    torch.testing.assert_close(canvas, torch.nn.functional.pad(images, [7] * 4))


def test_evaluation_data_ignore_the_seed_and_the_batch_size():
    first = DistortedImages("digits", ".", RotateTranslateScale(), 8, 500, 2, seed=0)
    second = DistortedImages("digits", ".", RotateTranslateScale(), 32, 77, 2, seed=5)
    for loader, count in [("val_dataloader", 540), ("test_dataloader", 720)]:
        images, labels = joined(getattr(first, loader)())
        torch.manual_seed(count)
        torch.testing.assert_close(joined(getattr(second, loader)()), (images, labels))
        assert len(images.unique(dim=0)) == count


def test_each_pass_shows_every_image_under_a_new_distortion():
    images, labels = joined(numbered_stream(batch_size=5), 4)
    assert sorted(labels[:10].tolist()) == sorted(labels[10:].tolist()) == list(range(10))
    assert labels[:10].tolist() != labels[10:].tolist()
    assert len(images.unique(dim=0)) == 20


@pytest.mark.parametrize("start", [1, 2, 5])
def test_a_stream_starts_anywhere(start):
    whole, _ = joined(numbered_stream(), start + 3)
    assert torch.equal(joined(numbered_stream(start=start), 3)[0], whole[4 * start :])


@pytest.mark.parametrize("change", [{"seed": 1}, {"rank": 1}])
def test_seeds_and_ranks_draw_different_data(change):
    assert not torch.equal(joined(numbered_stream(**change), 1)[0], joined(numbered_stream(), 1)[0])


def test_every_device_draws_the_same_data(device):
    images, labels = joined(numbered_stream(device=device), 3)
    assert images.device.type == labels.device.type == torch.device(device).type
    expected = joined(numbered_stream(), 3)
    torch.testing.assert_close((images.cpu(), labels.cpu()), expected, atol=1e-4, rtol=0)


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
