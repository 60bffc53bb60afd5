"""`stnkit predict` for registration: aligns scans to a fixed one, at that one's full resolution."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tqdm import tqdm

from stnkit._settings import check_choice
from stnkit.images import ImageError
from stnkit.inference.job import Job
from stnkit.inference.tables import open_table
from stnkit.nn.transforms import folded_percent
from stnkit.registration import measures
from stnkit.registration.placement import STARTS, Placement, upright_size
from stnkit.registration.scans import Scan, find_scans, read_scan, scan_name
from stnkit.training.config import blame
from stnkit.training.errors import RunError

Row = dict[str, Any]


def predict(job: Job) -> None:
    options = job.options
    if options["fixed"] is None:
        raise RunError("a registration model needs fixed=FILE, the scan to align input to")
    if options["fixed_labels"] is not None and options["labels"] is None:
        raise RunError("fixed_labels needs labels, those of input, to measure Dice with")
    with blame("config"):
        start = options["start"] or job.config["data"].get("start", STARTS[0])
        check_choice("start", start, STARTS)
    inputs = find_scans(job.input) if job.input.is_dir() else {scan_name(job.input.name): job.input}
    fixed, labels, fixed_labels = (
        _partners(job, key) for key in ("fixed", "labels", "fixed_labels")
    )
    rows: list[Row] = []
    for name, path in tqdm(inputs.items(), unit="scan", disable=None, delay=1):
        file = str(path.relative_to(job.input)) if job.input.is_dir() else path.name
        try:
            if (target := fixed(name)) is None:
                raise ImageError(f"{path} has no partner of its name in {options['fixed']}")
            placement = Placement(read_scan(path), target, start)
            row = _register(job, name, placement, labels(name), fixed_labels(name))
            rows.append({"file": file, "fixed": target.path.name, **row})
        except ImageError as error:
            job.skipped.append(str(error))
    if not rows:
        raise RunError(job.skipped[0])
    header = max([list(row) for row in rows], key=len)
    with open_table(job.output_dir / "predictions.csv", header) as write:
        for row in rows:
            write(row.get(column, "") for column in header)


def _partners(job: Job, key: str) -> Callable[[str], Scan | None]:
    """From the name of an input to its scan under `key`: one file for all, or one in a folder."""
    if job.options[key] is None:
        return lambda name: None
    path = Path(str(job.options[key])).expanduser()
    read = functools.partial(read_scan, labels=key != "fixed")
    if path.is_dir():
        files = find_scans(path)
        return lambda name: read(files[name]) if name in files else None
    if key == "labels" and job.input.is_dir():
        raise RunError(f"labels must be a folder, as input is, got {path}")
    scan = read(path)
    return lambda name: scan


def _register(
    job: Job, name: str, placement: Placement, labels: Scan | None, fixed_labels: Scan | None
) -> Row:
    model: Any = job.model
    moving, fixed = placement.moving, placement.fixed
    images = placement.pair(job.input_shape[1:]).images[None].to(job.device)
    alignment = model.align(images)
    window = job.config["task"].get("window", measures.DEFAULT_WINDOW)
    scores = measures.similarities(images, alignment.warped, window)
    scores["folded_percent"] = folded_percent(alignment.transform, upright_size(fixed))
    positions = placement.locate(alignment.transform, job.device)
    moved = None if labels is None else placement.warped_labels(labels, positions)
    if labels is not None and moved is not None and fixed_labels is not None:
        unmoved = placement.locate(None, job.device)
        wanted = placement.warped_labels(fixed_labels, unmoved, moving=False)
        scores["dice_before"] = measures.dice(placement.warped_labels(labels, unmoved), wanted)
        scores["dice"] = measures.dice(moved, wanted)
    row: Row = {key: float(f"{value.item():.6g}") for key, value in scores.items()}

    def place(column: str, folder: str, extension: str) -> Path:
        row[column] = f"{folder}/{name}{extension}"
        path: Path = job.output_dir / row[column]
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    if job.options["warped"]:
        images_as, fields_as = fixed.image_extension, fixed.field_extension
        fixed.write(placement.warped(positions), moving, place("warped", "warped", images_as))
        fixed.write_field(placement.displacements(positions), place("field", "fields", fields_as))
        if labels is not None and moved is not None:
            fixed.write(moved, labels, place("labels", "labels", images_as))
    return row
