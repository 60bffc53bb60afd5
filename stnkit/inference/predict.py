"""`stnkit predict`, whatever the task."""

import contextlib
import tempfile
from collections.abc import Iterable
from pathlib import Path
from pkgutil import resolve_name

import torch

from stnkit._settings import check_count, check_flag
from stnkit.inference.job import Job
from stnkit.training.checkpoints import read_checkpoint
from stnkit.training.config import Config, blame
from stnkit.training.devices import autocast, prepare_device
from stnkit.training.errors import RunError

_PREDICTORS = {
    "classification": "stnkit.inference.classification:predict",
    "registration": "stnkit.registration.predict:predict",
}
_SKIPPED_SHOWN = 20


def predict(options: Config) -> None:
    """Run `stnkit predict` with the keys of `configs/predict.yaml`."""
    with blame("config"):
        check_count("batch_size", options["batch_size"])
        check_flag("warped", options["warped"])
        if options["workers"] is not None:
            check_count("workers", options["workers"], minimum=0)
    source, target = (Path(options[key]).expanduser() for key in ("input", "output_dir"))
    if not source.exists():
        raise RunError(f"input {source} does not exist")
    _check_free(target, ["predictions.csv", "warped"])
    checkpoint = read_checkpoint(options["checkpoint"])
    record = checkpoint.record
    if record.task not in _PREDICTORS:
        raise RunError(f"predict knows the tasks {', '.join(_PREDICTORS)}, got {record.task!r}")
    device = prepare_device(options, record.config)
    model = checkpoint.model(options["trusted"]).to(device)

    is_new = not target.exists()
    target.mkdir(parents=True, exist_ok=True)
    try:
        # Written apart, so that a stopped command leaves nothing that looks complete.
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=target) as staging:
            job = Job(
                model=model,
                device=device,
                input_shape=tuple(record.input_shape),
                classes=record.classes,
                config=record.config,
                input=source,
                output_dir=Path(staging),
                batch_size=options["batch_size"],
                workers=options["workers"],
                options=options,
            )
            with torch.inference_mode(), autocast(device, options["trainer"]["precision"]):
                resolve_name(_PREDICTORS[record.task])(job)
            written = sorted(job.output_dir.iterdir())
            _check_free(target, [path.name for path in written])
            for path in written:
                print(f"wrote {path.rename(target / path.name)}")
    finally:
        if is_new:
            with contextlib.suppress(OSError):
                target.rmdir()  # Only if it is empty.
    if job.skipped:
        heading = f"left out {len(job.skipped)} of the files, and wrote the rest:"
        raise RunError("\n  ".join([heading, *job.skipped[:_SKIPPED_SHOWN]]))


def _check_free(folder: Path, names: Iterable[str]) -> None:
    for name in names:
        if (folder / name).exists():
            raise RunError(f"{folder / name} already exists. Choose another output_dir")
