"""The runs that fill the table, and the `stnkit train` command of each."""

import hashlib
import itertools
import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

import hydra

from stnkit.training.config import Config, resolve

RECIPES = ("paper", "fast")


@dataclass(frozen=True)
class Run:
    """`variant` holds the overrides that make it something other than the table's own cell."""

    recipe: str
    row: str
    column: str
    seed: int
    variant: tuple[str, ...]
    overrides: tuple[str, ...]
    root: str

    @property
    def name(self) -> str:
        return " ".join([f"{self.recipe}/{self.row}/{self.column}/{self.seed}", *self.variant])

    @property
    def command(self) -> str:
        return shlex.join(["stnkit", "train", *self.overrides])

    @cached_property
    def config(self) -> Config:
        """Needs Hydra to be set up on stnkit's configs."""
        place = [f"data.root={json.dumps(self.root, ensure_ascii=False)}", "output_dir=unused"]
        return resolve(hydra.compose("train", [*self.overrides, *place]))

    @cached_property
    def digest(self) -> str:
        """Changes with any setting that changes the result, so that a stale one is not kept."""
        keys = ("seed", "matmul_precision", "backend", "model", "task", "optimizer", "schedule")
        trainer = self.config["trainer"]
        settings = [
            *(self.config[key] for key in keys),
            self.config["data"] | {"root": None},
            *(trainer[key] for key in ("max_steps", "precision", "val_check_interval")),
        ]
        return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:12]


def choose_runs(settings: Mapping[str, Any]) -> list[Run]:
    """Return the runs that `settings["cells"]` names, in that order."""
    runs = []
    for entry in settings["cells"]:
        pattern, *variant = entry.split()
        parts = pattern.split("/")
        if len(parts) not in (3, 4) or not all(seed.isdecimal() for seed in parts[3:]):
            raise ValueError(f"a cell must be RECIPE/ROW/COLUMN or that and /SEED, got {entry!r}")
        seed = int(parts[3]) if parts[3:] else 0
        found = [
            _run(settings, recipe, row, column, seed, [*settings["overrides"], *variant])
            for recipe, row in itertools.product(RECIPES, settings["rows"])
            for column in settings["rows"][row]["paper"]
            if all(map(fnmatchcase, (recipe, row, column), parts))
        ]
        if not found:
            raise ValueError(
                f"no cell matches {entry!r}: the recipes are {', '.join(RECIPES)}, the rows "
                f"{', '.join(settings['rows'])} and the columns {', '.join(settings['columns'])}"
            )
        runs += found
    return list(dict.fromkeys(runs))


def _run(
    settings: Mapping[str, Any],
    recipe: str,
    row: str,
    column: str,
    seed: int,
    variant: Sequence[str],
) -> Run:
    network, transform = (settings["rows"][row].get(key) for key in ("network", "transform"))
    overrides = [f"experiment={recipe}/{network}", f"data/distortion={column}"]
    if transform:
        overrides.append(f"model/transform={transform}")
    for pattern, extra in settings["adjustments"].items():
        if fnmatchcase(f"{recipe}/{row}/{column}", pattern):
            overrides += extra
    overrides += [f"seed={seed}", *variant]
    last_of_each = {override.partition("=")[0]: override for override in overrides}
    return Run(
        recipe, row, column, seed, tuple(variant), tuple(last_of_each.values()), settings["root"]
    )
