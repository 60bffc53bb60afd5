"""How fast are the image-folder loader and `stnkit predict`, on few images and on many?

    python experiments/image_speed.py
    python experiments/image_speed.py workers=8 accelerator=gpu 'train=[model=st_backbone]'

The loader's peer is torchvision's `ImageFolder` with `Resize` and `ToTensor`. `predict` is timed as
a whole command, start-up included. Writes images.md to `output_dir`.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from omegaconf import DictConfig
from PIL import Image
from speed import machine
from speed.tables import markdown_table
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from stnkit.cli.hydra_main import hydra_main
from stnkit.data import ImageFolder

_CLASSES = 4
_DISTINCT_PICTURES = 20
_BATCH_SIZE = 64
Row = dict[str, str]
# The peak that the system reports for a child starts at its parent's, so the child reads its own.
_COMMAND = """
import atexit, re, stnkit.cli
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]))
stnkit.cli.main()
"""


def _make_folder(root: Path, spec: DictConfig, count: int) -> Path:
    """Smooth shapes under sensor noise, which compress about as photographs do."""
    random = np.random.default_rng(0)
    height, width = spec.pixels
    paths = [root / f"class{n % _CLASSES}" / f"{n}.{spec.format}" for n in range(count)]
    for number, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        if number >= _DISTINCT_PICTURES:
            path.hardlink_to(paths[number % _DISTINCT_PICTURES])
            continue
        shapes = Image.fromarray(random.integers(0, 236, (12, 16, 3), np.uint8))
        smooth = np.asarray(shapes.resize((width, height), Image.Resampling.BILINEAR))
        noise = random.integers(0, 20, (height, width, 1), np.uint8)
        Image.fromarray(smooth + noise).save(path, quality=90)
    return root


def _timed(work: Callable[[], Any]) -> tuple[Any, Row]:
    """Return the result, and the wall and CPU seconds, those of child processes included."""
    wall, cpu = time.perf_counter(), sum(os.times()[:4])
    result = work()
    wall, cpu = time.perf_counter() - wall, sum(os.times()[:4]) - cpu
    return result, {"wall s": f"{wall:.2f}", "CPU s": f"{cpu:.2f}"}


def _stnkit_loader(root: Path, size: list[int], workers: int) -> Iterable[Any]:
    # With no cuts, every image is test data.
    options: dict[str, Any] = {"workers": workers, "evaluation_batch_size": _BATCH_SIZE}
    return ImageFolder(root, size, cuts={}, **options).test_dataloader()


def _torchvision_loader(root: Path, size: list[int], workers: int) -> Iterable[Any]:
    prepare = transforms.Compose([transforms.Resize(size), transforms.ToTensor()])
    return DataLoader(datasets.ImageFolder(root, prepare), _BATCH_SIZE, num_workers=workers)


def _count_images(make_loader: Callable[[], Iterable[Any]]) -> int:
    return sum(len(labels) for _, labels in make_loader())


def _stnkit(*arguments: str) -> int:
    """Run the command, and return the peak memory of its main process in MB."""
    output = subprocess.check_output([sys.executable, "-c", _COMMAND, *arguments], text=True)
    return int(output.split()[-1]) // 1024


def _measure(config: DictConfig, spec: DictConfig, scratch: Path) -> Iterable[Row]:
    size, device = list(spec.size), f"trainer.accelerator={config.accelerator}"
    for count in spec.counts:
        root = _make_folder(scratch / str(count), spec, count)
        case = f"{count:,} {spec.format} of {spec.pixels[0]}x{spec.pixels[1]} to {size[0]}"
        if "loader" in config.parts:
            for name, loader in [("stnkit", _stnkit_loader), ("torchvision", _torchvision_loader)]:
                make_loader = partial(loader, root, size, config.workers)
                loaded, seconds = _timed(partial(_count_images, make_loader))
                assert loaded == count
                yield {"images": case, "job": f"loader, {name}", **seconds, "peak MB": ""}
        if "predict" in config.parts:
            run = scratch / "run"
            if not run.exists():
                data = ["data=image_folder", f"data.root={root}", f"data.size={size}"]
                _stnkit(
                    "train",
                    *data,
                    *config.train,
                    device,
                    "trainer.max_steps=1",
                    f"output_dir={run}",
                )
            arguments = [f"checkpoint={run}/checkpoints/best.ckpt", f"workers={config.workers}"]
            arguments += [f"input={root}", f"output_dir={root}-predicted", device]
            megabytes, seconds = _timed(partial(_stnkit, "predict", *arguments))
            yield {"images": case, "job": "predict", **seconds, "peak MB": str(megabytes)}


@hydra_main("configs", "image_speed")
def main(config: DictConfig) -> None:
    facts = machine.describe(torch.device("cpu")) | {"workers": config.workers}
    rows = []
    for spec in config.folders:
        with tempfile.TemporaryDirectory() as scratch:
            for row in _measure(config, spec, Path(scratch)):
                print(row, flush=True)
                rows.append(row)
    about = ", ".join(f"{name}: {value}" for name, value in facts.items())
    text = f"{about}\n\n{markdown_table(rows)}\n"
    Path(config.output_dir, "images.md").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
