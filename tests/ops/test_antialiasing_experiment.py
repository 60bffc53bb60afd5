"""The antialiasing experiment runs, and stnkit wins its comparison of errors."""

import json
from pathlib import Path

import pytest

from .checks import run_python

pytest.importorskip("hydra")
pytest.importorskip("matplotlib")

_SCRIPT = Path(__file__).parents[2] / "experiments" / "antialiasing.py"
_SMALL = (
    *("quality.side=24", "quality.samples=32", "quality.truths=[tent]", "recovery.trials=3"),
    *("recovery.steps=2", "crops.source=digits", "crops.seeds=[0]", "crops.steps=2"),
    *("crops.batch=4", "crops.tasks=[{canvas:40,patches:1,crop:8}]", "speed.input=[2,1,32,32]"),
    *("speed.output=[8,8]", "speed.budget_s=1e-4", "~variants.calls", "variants.budget_s=1e-4"),
    *("+variants.calls={grid:{grid:true}}", "worst_cases.batch=1", "worst_cases.side=4"),
    *("worst_cases.paddings=[border]", "worst_cases.budget_s=1e-4"),
)


def test_every_part(tmp_path):
    result = run_python(_SCRIPT, f"output_dir='{tmp_path}'", "device=cpu", *_SMALL)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    record = json.loads((tmp_path / "antialiasing.json").read_text(encoding="utf-8"))
    assert all(record[part] for part in ("recovery", "crops", "speed", "variants", "worst_cases"))
    assert (tmp_path / "summary.png").exists()
    shrinking = [row for row in record["quality"] if row["map"] != "rotation"]
    assert len(shrinking) == 30
    for row in shrinking:
        share = 0.5 if row["map"].startswith("squeeze") else 1
        assert row["stnkit"] < min(row["plain"], share * row["mipmap"]), row
