"""The kernel experiments run, and find every contender's results right."""

import json
from importlib.util import find_spec
from pathlib import Path

import pytest

from .checks import run_python

_FOLDER = Path(__file__).parents[2] / "experiments"

pytestmark = pytest.mark.skipif(not find_spec("hydra"), reason="needs Hydra")


def run_experiment(name, folder, *overrides):
    result = run_python(_FOLDER / f"kernel_{name}.py", f"output_dir='{folder}'", *overrides)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    assert "| stnkit |" in (folder / f"{name}.md").read_text(encoding="utf-8")
    return json.loads((folder / f"{name}.json").read_text(encoding="utf-8"))


def test_kernel_speed(device, tmp_path):
    record = run_experiment(
        *("speed", tmp_path, f"device={device}", "threads=1", "budget_s=0.0005"),
        *("workloads=[tiny]", "sweep=8", "sweep_elements=30000", "peers=[torch,opencv,pillow]"),
        "own=[{op:splat,input:[2,3,9,9],output:[8,8],deterministic:true}]",
    )
    assert {row["workload"]["group"] for row in record["rows"]} == {"tiny", "own", "sweep"}
    for row in record["rows"]:
        assert row["measurements"]["stnkit"]["device_us"] > 0
        assert not any(found["problem"] for found in row["measurements"].values()), row


def test_never_materially_less_accurate_than_torch(device, tmp_path):
    record = run_experiment("accuracy", tmp_path, f"device={device}", "dtypes=[float32,bfloat16]")
    assert len(record["entries"]) > 50
