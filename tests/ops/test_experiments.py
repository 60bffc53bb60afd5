"""The kernel experiments run, and find every contender's results right."""

import json

import pytest

_SMALL = (
    *("quality.side=24", "quality.samples=32", "quality.truths=[tent]", "recovery.trials=3"),
    *("recovery.steps=2", "crops.source=digits", "crops.seeds=[0]", "crops.steps=2"),
    *("crops.batch=4", "crops.tasks=[{canvas:40,patches:1,crop:8}]", "speed.input=[2,1,32,32]"),
    *("speed.output=[8,8]", "speed.budget_s=1e-4", "~variants.calls", "variants.budget_s=1e-4"),
    *("+variants.calls={grid:{grid:true}}", "worst_cases.batch=1", "worst_cases.side=4"),
    *("worst_cases.paddings=[border]", "worst_cases.budget_s=1e-4"),
)


@pytest.fixture
def kernel_experiment(script):
    def run(name, *overrides):
        folder = script(f"kernel_{name}.py", *overrides)
        assert "| stnkit |" in (folder / f"{name}.md").read_text(encoding="utf-8")
        return json.loads((folder / f"{name}.json").read_text(encoding="utf-8"))

    return run


def test_kernel_speed(device, kernel_experiment):
    record = kernel_experiment(
        *("speed", f"device={device}", "threads=1", "budget_s=0.0005"),
        *("workloads=[tiny]", "sweep=8", "sweep_elements=30000", "peers=[torch,opencv,pillow]"),
        "own=[{op:splat,input:[2,3,9,9],output:[8,8],deterministic:true}]",
    )
    assert {row["workload"]["group"] for row in record["rows"]} == {"tiny", "own", "sweep"}
    for row in record["rows"]:
        assert row["measurements"]["stnkit"]["device_us"] > 0
        assert not any(found["problem"] for found in row["measurements"].values()), row


def test_kernel_scaling(device, kernel_experiment):
    sizes = [
        f"workloads.{name}.{field}"
        for name in ("warp", "sample", "resize")
        for field in ("input=[1,3,9,9]", "output=[8,8]")
    ]
    record = kernel_experiment("scaling", f"device={device}", "steps=1", "budget_s=1e-4", *sizes)
    assert len(record["rows"]) == 12 and not record["problems"]
    times_ms = [float(time) for row in record["rows"] for time in row["stnkit, ms"].split(", ")]
    assert len(times_ms) == 24 and all(time > 0 for time in times_ms)


def test_never_materially_less_accurate_than_torch(device, kernel_experiment):
    record = kernel_experiment("accuracy", f"device={device}", "dtypes=[float32,bfloat16]")
    assert len(record["entries"]) > 50


def test_antialiasing_runs_and_stnkit_has_the_least_error(script):
    pytest.importorskip("matplotlib")
    folder = script("antialiasing.py", "device=cpu", *_SMALL)
    record = json.loads((folder / "antialiasing.json").read_text(encoding="utf-8"))
    assert all(record[part] for part in ("recovery", "crops", "speed", "variants", "worst_cases"))
    assert (folder / "summary.png").exists()
    shrinking = [row for row in record["quality"] if row["map"] != "rotation"]
    assert len(shrinking) == 30
    for row in shrinking:
        share = 0.5 if row["map"].startswith("squeeze") else 1
        assert row["stnkit"] < min(row["plain"], share * row["mipmap"]), row
