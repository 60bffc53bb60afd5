"""Checkpoints of format 1 stay usable. The files in `format_1/` must never be written again."""

import inspect
import json
import math
from pathlib import Path

import pytest
import torch
from hydra.utils import get_class

from stnkit.nn import find_views
from stnkit.training.checkpoints import read_checkpoint
from stnkit.training.trust import check_trust

FOLDER = Path(__file__).parent / "format_1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_a_stored_model_gives_its_old_results(cli, metrics, saved, tmp_path, name):
    path = FOLDER / f"{name}.ckpt"
    checkpoint = read_checkpoint(path)
    shape = checkpoint.record.input_shape
    images = (torch.arange(math.prod(shape)) * 0.37).sin().abs().view(1, *shape)
    model = checkpoint.model()
    output = model(images).flatten()
    samples = output[:: max(1, len(output) // 10)].tolist()
    assert samples == pytest.approx(EXPECTED[name]["output"], abs=1e-4)
    point, views = torch.tensor([[[0.5, -0.25]]]), find_views(model, images)
    points = [x for view in views for x in view.transform.map_points(point).flatten().tolist()]
    assert points == pytest.approx(EXPECTED[name]["points"], abs=1e-4)

    (tmp_path / "photos").symlink_to(FOLDER / "photos")
    cli("evaluate", f"checkpoint={path}", "trainer.accelerator=cpu", "output_dir=scores")
    loss = metrics(tmp_path / "scores")["test/loss"]
    assert loss == pytest.approx(EXPECTED[name]["test/loss"], abs=1e-4)

    cli("train", f"resume={path}", "trainer.max_steps=7", "output_dir=longer")
    assert saved(tmp_path / "longer")["global_step"] == 7


def describe(default):
    if default is inspect.Parameter.empty:
        return "required"
    return default.__name__ if inspect.isclass(default) else repr(default)


def arguments_of(target):
    """Each argument's default as text, those passed on to a base class through `**` included."""
    defaults = {}
    for base in get_class(target).__mro__:
        if "__init__" in vars(base):
            _, *parameters = inspect.signature(base.__init__).parameters.values()
            named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
            defaults = {p.name: describe(p.default) for p in named} | defaults
            if len(named) == len(parameters):
                break
    return defaults


def test_every_class_that_a_shipped_config_named_keeps_its_arguments():
    """A stored config omits what was left at its default, so the defaults must stay too."""
    for target, stored in json.loads((FOLDER / "classes.json").read_text()).items():
        check_trust({"_target_": target}, FOLDER, trusted=False)
        current = arguments_of(target)
        assert stored.keys() <= current.keys(), target
        defaults = {name: value for name, value in stored.items() if value != "required"}
        assert defaults.items() <= current.items(), target
