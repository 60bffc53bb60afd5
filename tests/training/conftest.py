import itertools
import struct
from urllib.error import URLError

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from stnkit.cli import main

QUICK = {
    "threads": 1,
    "trainer.accelerator": "cpu",
    "trainer.max_steps": 4,
    "trainer.log_every_n_steps": 1,
    "trainer.enable_progress_bar": False,
    "data.batch_size": 16,
    "data.evaluation_copies": 1,
}


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    def refuse(url, **kwargs):
        raise URLError("no network")

    monkeypatch.setattr("torchvision.datasets.mnist.download_and_extract_archive", refuse)


@pytest.fixture(autouse=True)
def one_thread():
    """The batches are tiny, and on a busy machine threads mostly wait for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def train(tmp_path, monkeypatch):
    """Run a short `stnkit train` in this process and return its folder."""
    monkeypatch.chdir(tmp_path)
    numbers = itertools.count()

    def run(*arguments, folder=None):
        folder = folder or tmp_path / f"run{next(numbers)}"
        given = {argument.partition("=")[0] for argument in arguments}
        quick = [f"{key}={value}" for key, value in QUICK.items() if key not in given]
        main(["train", f"output_dir='{folder}'", *quick, *arguments])
        return folder

    return run


@pytest.fixture
def events():
    """Read a run's TensorBoard files."""
    return lambda folder: EventAccumulator(str(folder), {"scalars": 0, "images": 0}).Reload()


@pytest.fixture
def curve(events):
    """Read one TensorBoard curve as {step: value}."""
    return lambda folder, tag: {point.step: point.value for point in events(folder).Scalars(tag)}


@pytest.fixture
def idx_root(tmp_path):
    """Both MNIST-like sets, in the published format, with image `i` filled with the value `i`."""
    for name, (prefix, count) in itertools.product(
        ["MNIST", "FashionMNIST"], [("train", 48), ("t10k", 10)]
    ):
        raw = tmp_path / "data" / name / "raw"
        raw.mkdir(parents=True, exist_ok=True)
        pixels = b"".join(bytes([i]) * 784 for i in range(count))
        labels = bytes(i % 10 for i in range(count))
        header = struct.pack(">4i", 2051, count, 28, 28)
        (raw / f"{prefix}-images-idx3-ubyte").write_bytes(header + pixels)
        (raw / f"{prefix}-labels-idx1-ubyte").write_bytes(struct.pack(">2i", 2049, count) + labels)
    return tmp_path / "data"
