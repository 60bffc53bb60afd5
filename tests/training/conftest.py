import csv
import importlib
import itertools
import json
import multiprocessing
import os
import signal
import struct
import sys
from pathlib import Path
from urllib.error import URLError

import numpy as np
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from stnkit.cli import main

HERE = Path(__file__).parent
QUICK = {
    "threads": 1,
    "trainer.accelerator": "cpu",
    "trainer.max_steps": 4,
    "trainer.log_every_n_steps": 1,
    "trainer.enable_progress_bar": False,
    "data.batch_size": 16,
}
QUICK_DIGITS = {"data.evaluation_copies": 1}
QUICK_FILES = {"data.workers": 0, "data.size": "[24,24]"}


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    def refuse(url, **kwargs):
        raise URLError("no network")

    monkeypatch.setattr("torchvision.datasets.mnist.download_and_extract_archive", refuse)


@pytest.fixture(autouse=True)
def _undo_what_a_run_sets():
    yield
    torch.use_deterministic_algorithms(False)
    torch.set_float32_matmul_precision("highest")


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Run `stnkit` in this process, from an empty folder."""
    monkeypatch.chdir(tmp_path)
    # Hydra composes each config once more, only to see whether it sets `hydra.mode`. None here
    # does, and that takes a fifth of a short run. The processes of `launch` still do it.
    monkeypatch.setattr("hydra._internal.hydra.Hydra.get_mode", lambda *args, **kwargs: None)
    return lambda *arguments: main([str(argument) for argument in arguments])


@pytest.fixture
def train_arguments():
    """Return the arguments of a short `stnkit train`."""

    def complete(*arguments, folder):
        given = dict(argument.partition("=")[::2] for argument in arguments)
        data = given.get("data", "digits")
        quick = QUICK | (QUICK_FILES if data in ("image_folder", "dataset") else {})
        if data in ("digits", "mnist", "fashion_mnist"):
            quick |= QUICK_DIGITS
        if "registration" in given.get("experiment", ""):
            quick = {key: value for key, value in QUICK.items() if not key.startswith("data.")}
        defaults = [f"{key}={value}" for key, value in quick.items() if key not in given]
        return ["train", f"output_dir={folder}", *defaults, *arguments]

    return complete


@pytest.fixture
def train(cli, train_arguments, tmp_path):
    """Run a short `stnkit train` in this process and return its folder."""
    numbers = itertools.count()

    def run(*arguments, folder=None):
        folder = folder or tmp_path / f"run{next(numbers)}"
        cli(*train_arguments(*arguments, folder=folder))
        return folder

    return run


@pytest.fixture
def metrics():
    return lambda folder: json.loads((folder / "metrics.json").read_text())


@pytest.fixture
def saved():
    """Read one of a run's checkpoints with torch alone."""
    return lambda folder, name="last": torch.load(
        folder / f"checkpoints/{name}.ckpt", weights_only=True
    )


@pytest.fixture
def table():
    """Read the predictions.csv in a folder."""

    def read(folder):
        with (folder / "predictions.csv").open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))

    return read


@pytest.fixture
def make_photos(tmp_path):
    """Write classes of noisy pictures, each class brighter than the one before."""

    def make(folder="photos", classes=("dark", "light"), count=10):
        random = np.random.default_rng(list(str(folder).encode()))
        for label, name in enumerate(classes):
            (tmp_path / folder / name).mkdir(parents=True, exist_ok=True)
            for number in range(count):
                noise = random.integers(0, 80, (*random.integers(20, 50, 2), 3))
                pixels = (noise + 170 * label // max(1, len(classes) - 1)).astype(np.uint8)
                Image.fromarray(pixels).save(tmp_path / folder / name / f"{number}.png")
        return tmp_path / folder

    return make


@pytest.fixture
def launch(tmp_path, users_code):
    """Start `stnkit` in a process group of its own. They all fork from one import of Lightning."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["stnkit.training.run", "stnkit.cli.train", "sklearn.datasets"])
    processes = []

    def start(*arguments, **environment):
        details = (arguments, os.environ | environment, tmp_path)
        process = context.Process(target=users_code.run_command, args=details)
        process.start()
        processes.append(process)
        return process

    yield start
    for process in processes:
        if process.is_alive():
            os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture
def users_code(monkeypatch):
    """Put `users_code.py` where `_target_` finds it, in further processes too."""
    monkeypatch.syspath_prepend(HERE)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(HERE), *sys.path]))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    return importlib.import_module("users_code")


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
