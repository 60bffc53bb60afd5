"""Every shipped experiment trains and reloads, and the scripts behind the results work."""

import json
from pathlib import Path

import pytest
import torch
import yaml

from stnkit.cli.locations import CONFIG_DIR, shipped_configs
from stnkit.training.assembly import assemble
from stnkit.training.checkpoints import load_model

SCRIPTS = Path(__file__).parents[2] / "experiments"
# Registration has tests of its own.
EXPERIMENTS = sorted(
    path.relative_to(CONFIG_DIR / "experiment").with_suffix("").as_posix()
    for path in CONFIG_DIR.glob("experiment/**/*.yaml")
    if "registration" not in path.read_text(encoding="utf-8")
)


@pytest.fixture
def mnist_script(script, idx_root):
    return lambda name, *arguments: script(name, f"root={idx_root}", *arguments)


def records(folder):
    return [json.loads(line) for line in (folder / "results.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_an_experiment_trains_and_reloads(train, idx_root, saved, capfd, device, name):
    steps = 1 if device.type == "cpu" else 4
    folder = train(
        f"experiment={name}",
        "data=mnist",
        f"data.root={idx_root}",
        f"trainer.max_steps={steps}",
        f"trainer.accelerator={device.type}",
        "+trainer.logger=false",
    )
    assert "without a CUDA graph" not in capfd.readouterr().err
    shape = saved(folder)["stnkit"]["input_shape"]
    logits = load_model(folder / "checkpoints/best.ckpt")(torch.rand(3, *shape))
    assert logits.isfinite().all()
    assert logits.shape[:2] == (3, 19 if "parallel" in name else 10)


def test_no_fast_cell_exceeds_the_papers_budget(monkeypatch, idx_root):
    monkeypatch.syspath_prepend(SCRIPTS)
    from table.cells import choose_runs

    settings = yaml.safe_load((SCRIPTS / "configs/distorted_mnist.yaml").read_text())
    # Transforms differ only in the localiser's last layer, which is widest for the thin-plate.
    cells = ["fast/*thin_plate/*", "fast/*affine/cluttered", "fast/?cn/*", "fast/cnn/[ra]*"]
    with shipped_configs():
        for run in choose_runs(settings | {"cells": cells, "root": str(idx_root)}):
            _, task = assemble(run.config)
            assert sum(parameter.numel() for parameter in task.parameters()) <= 400_000, run.name
            assert run.config["trainer"]["max_steps"] <= 20_000


def test_a_cell_is_its_command_even_if_cut_short(
    mnist_script, cli, saved, metrics, monkeypatch, device
):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    short = "trainer.max_steps=6,trainer.val_check_interval=3,data.batch_size=8,threads=1"
    quoted = ",".join(f"'{override}'" for override in short.split(","))
    arguments = [
        f"device={device}",
        "cells=[fast/st_fcn_affine/p/3,paper/cnn/r]",
        "pictured=[fast/st_fcn_affine/p/3]",
        f"overrides=[{quoted}]",
    ]
    from table.training import Training

    def save_and_die(*args, save=Training._save):
        save(*args)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Training, "_save", save_and_die)
        mnist_script("distorted_mnist.py", *arguments)
    output = mnist_script("distorted_mnist.py", *arguments)
    first = records(output)
    assert records(mnist_script("distorted_mnist.py", *arguments)) == first
    assert len(first) == 2
    assert (output / "examples.png").exists()

    tolerance = 0 if device.type == "cpu" else 2e-3
    for record in first:
        folder = output / record["digest"]
        place = [f"data.root={output.parent / 'data'}", f"output_dir={folder}"]
        cli(*record["command"].split()[1:], *place, f"trainer.accelerator={device.type}")
        (state,) = output.glob(f"states/*{record['digest']}.pt")
        weights = torch.load(state)["weights"]
        torch.testing.assert_close(
            weights, saved(folder)["state_dict"], atol=tolerance, rtol=0, check_device=False
        )
        assert record["test/error_percent"] == pytest.approx(metrics(folder)["test/error_percent"])
        assert record["command"] in (output / "table.md").read_text()


def test_the_table_sets_the_mean_of_seeds_beside_the_papers(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(SCRIPTS)
    from table import cells, plot, report

    settings = yaml.safe_load((SCRIPTS / "configs/distorted_mnist.yaml").read_text())
    names = ["fast/cnn/r", "fast/cnn/r/1", "fast/cnn/e", "fast/cnn/r optimizer.lr=1", "fast/fcn/p"]
    runs = cells.choose_runs(settings | {"cells": names})
    results = {
        run: {"test/error_percent": error, "parameters": 5, "steps": 7}
        for run, error in zip(runs, [1.0, 0.5, 1.5, 90.0], strict=False)
    }
    text = report.describe(settings, runs, results)
    assert "| CNN | 0.75 (1.2) | **1.50** (1.4) |" in text
    assert "## Not finished\n\n- fast/fcn/p/0\n" in text
    plot.plot(settings, results, tmp_path / "table.png")
    assert (tmp_path / "table.png").stat().st_size > 10_000
    with pytest.raises(ValueError, match="no cell matches 'fast/cnn/q'"):
        cells.choose_runs(settings | {"cells": ["fast/cnn/q"]})


def test_training_speed(mnist_script, device):
    baselines = ["lightning_loader", "lightning_device_data", "handwritten_graph"]
    output = mnist_script(
        "training_speed.py",
        f"device={device}",
        *(f"steps.{name}=2" for name in baselines),
        "steps.stnkit_without_graph=0",
        "steps.stnkit=4",
        "warmup_steps=1",
        "workers=0",
        "overrides=['experiment=paper/st_cnn','data.batch_size=4','threads=1']",
    )
    lines = (output / "speed.md").read_text().splitlines()
    assert sum(line.endswith("x |") for line in lines) == (3 if device.type == "cpu" else 4)


def test_registration_speed(script, device):
    few = ["size=[8,8,8]", "warmup_steps=0", "timed_steps=1", "~cases", "+cases={default:[]}"]
    output = script("registration_speed.py", f"device={device}", *few)
    found = json.loads((output / "registration_speed.json").read_text())["results"]["default"]
    assert found["stnkit"]["loss"] == pytest.approx(found["torch"]["loss"], rel=0.01)


def test_image_speed(script):
    few = "folders=[{pixels:[20,30],format:png,size:[8,8],counts:[24]}]"
    text = (script("image_speed.py", few, "parts=[loader]") / "images.md").read_text()
    assert text.count("| 24 png of 20x30 to 8 | loader, ") == 2
