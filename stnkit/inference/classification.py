"""Predicts each image's class, and records what the model's transformers did with it."""

import contextlib
import itertools
import os
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from stnkit._workers import default_workers, load_in_workers
from stnkit.images import ImageError, find_images, read_image, write_images
from stnkit.inference.job import Job
from stnkit.inference.tables import open_table
from stnkit.nn import View, find_views
from stnkit.training.errors import RunError

Columns = dict[str, list[Any]]


def predict(job: Job) -> None:
    channels, *size = job.input_shape
    if len(size) != 2 or channels not in (1, 3):
        raise RunError(
            f"predict reads grey or RGB images, and this model takes {job.input_shape}. "
            "Call it from Python, through load_model"
        )
    if job.input.is_dir():
        folder, names = job.input, find_images(job.input)
    else:
        folder, names = job.input.parent, [job.input.name]
    if not names:
        raise RunError(f"input {job.input} holds no images")

    chunks = [names[i : i + job.batch_size] for i in range(0, len(names), job.batch_size)]
    batches = load_in_workers(
        _Reader(folder, channels, size), chunks, job.workers, pin_memory=job.device.type == "cuda"
    )
    taken: set[str] = set()
    write = None
    with contextlib.ExitStack() as stack:
        crops = stack.enter_context(_CropWriter(job.workers))
        progress = stack.enter_context(tqdm(total=len(names), unit="image", disable=None, delay=1))
        for files, images, failures in batches:
            job.skipped.extend(failures)
            progress.update(len(files) + len(failures))
            if not files:
                continue
            logits, views = _run(job, images.to(job.device))
            columns: Columns = {"file": list(files), **_class_columns(logits, job.classes or [])}
            stems = [_free_stem(file, taken) for file in files]
            for view in views:
                label = view.name.replace("/", ".") if len(views) > 1 else ""
                for name, values in _view_columns(job, view, label, stems, crops).items():
                    columns[f"{label}.{name}" if label else name] = values
            if write is None:
                write = stack.enter_context(open_table(job.output_dir / "predictions.csv", columns))
            for row in zip(*columns.values(), strict=True):
                write(row)
    if write is None:
        raise RunError(job.skipped[0])


@dataclass
class _Reader:
    folder: Path
    channels: int
    size: Sequence[int]

    def __call__(self, names: Sequence[str]) -> tuple[list[str], Tensor, list[str]]:
        files, images, failures = [], [], []
        for name in names:
            try:
                images.append(read_image(os.path.join(self.folder, name), self.channels, self.size))
                files.append(name)
            except ImageError as error:
                failures.append(str(error))
        return files, torch.stack(images) if images else torch.empty(0), failures


class _CropWriter(contextlib.AbstractContextManager["_CropWriter"]):
    """Compresses batches of crops in threads, while the model runs on the next ones."""

    def __init__(self, workers: int | None) -> None:
        self._limit = default_workers() if workers is None else workers
        self._threads = ThreadPoolExecutor(max(1, self._limit))
        self._pending: deque[Future[None]] = deque()

    def write(self, crops: Tensor, paths: Sequence[str]) -> None:
        self._pending.append(self._threads.submit(write_images, crops, paths))
        self._wait(self._limit)

    def __exit__(self, *error: object) -> None:
        with self._threads:
            self._wait(0)

    def _wait(self, limit: int) -> None:
        while len(self._pending) > limit:
            self._pending.popleft().result()


def _run(job: Job, images: Tensor) -> tuple[Tensor, list[View]]:
    outputs: list[Tensor] = []
    with job.model.register_forward_hook(lambda module, args, output: outputs.append(output)):
        views = [view for view in find_views(job.model, images) if view.final]
    return outputs[0] if outputs else job.model(images), views


def _class_columns(logits: Tensor, classes: Sequence[str]) -> Columns:
    """`logits` is (N, classes), or (N, classes, length) for a sequence."""
    confidence, index = logits.float().softmax(1).reshape(len(logits), len(classes), -1).max(1)
    columns: Columns = {}
    for place in range(index.shape[1]):
        suffix = f"_{place}" if logits.ndim > 2 else ""
        columns[f"class{suffix}"] = [classes[i] for i in index[:, place].tolist()]
        columns[f"confidence{suffix}"] = _short(confidence[:, place])
    return columns


def _view_columns(
    job: Job, view: View, label: str, stems: Sequence[str], writer: _CropWriter
) -> Columns:
    columns: Columns = {}
    paths = [os.path.join("warped", label, stem) for stem in stems]
    matrix = view.transform.matrix
    if matrix is not None:
        matrix = matrix.float().cpu()
        for row, column in itertools.product(*map(range, matrix.shape[1:])):
            columns[f"theta_{row}{column}"] = _short(matrix[:, row, column])
    else:
        grids = view.transform.grid(view.transformer.size).float().numpy(force=True)
        columns["grid"] = [f"{path}.npy" for path in paths]
        for grid, path in zip(grids, _places(job, columns["grid"]), strict=True):
            np.save(path, grid)
    if job.options["warped"]:
        crops = view.output.float().cpu()
        if crops.shape[1] not in (1, 3):
            crops = crops.mean(1, keepdim=True)
        columns["warped"] = [f"{path}.png" for path in paths]
        writer.write(crops, _places(job, columns["warped"]))
    return columns


def _free_stem(file: str, taken: set[str]) -> str:
    """Return the file's name without its extension, unless `a.jpg` would then replace `a.png`."""
    stem = base = os.path.splitext(file)[0]
    for number in itertools.count(2):
        if stem.casefold() not in taken:
            break
        stem = f"{base}-{number}"
    taken.add(stem.casefold())
    return stem


def _places(job: Job, names: Sequence[str]) -> list[str]:
    for folder in {os.path.dirname(name) for name in names}:
        (job.output_dir / folder).mkdir(parents=True, exist_ok=True)
    return [os.path.join(job.output_dir, name) for name in names]


def _short(values: Tensor) -> list[float]:
    """Return float32 values as the floats that print with no more digits than they have."""
    return [float(text) for text in values.numpy(force=True).astype(str)]
