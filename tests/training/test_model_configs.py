"""Every option of the model's config groups builds, and so does a user's own."""

import re
from pathlib import Path

import hydra
import pytest
import torch
from omegaconf import OmegaConf

from stnkit.cli.locations import CONFIG_DIR, shipped_configs
from stnkit.training.checkpoints import build_model, load_model
from stnkit.training.trust import check_trust

_MODELS = CONFIG_DIR / "model"
_NEEDS = {
    "model/localizer=centroid": ["model/transform=log_polar"],
    "model/localizer=backbone": ["model.localizer.name=squeezenet1_1"],
}


@pytest.mark.parametrize(
    "choice",
    sorted(
        f"{path.parent.relative_to(CONFIG_DIR)}={path.stem}"
        for path in _MODELS.rglob("*.yaml")
        if path.stem != "registration"
    ),
)
def test_an_option_builds_a_model_that_a_checkpoint_may_name(choice):
    base = ["model=st_cnn"] if choice.startswith("model/") else []
    with shipped_configs():
        composed = hydra.compose("train", [*base, choice, *_NEEDS.get(choice, [])])
    settings = OmegaConf.to_container(composed.model, resolve=True)
    check_trust(settings, Path(choice), trusted=False)
    model = build_model({"model": settings}, [1, 42, 42], list("abc"))
    assert model(torch.rand(2, 1, 42, 42)).shape[:2] == (2, 3)


def test_the_manuals_own_transform_trains_from_a_config(train, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/transforms.md").read_text()
    source = re.search(r"from stnkit.nn import Bound.*?frame\)\n", page, re.DOTALL)[0]
    (tmp_path / "swirl.py").write_text(f"import torch\n{source}")
    (tmp_path / "mine/model/transform").mkdir(parents=True)
    (tmp_path / "mine/model/transform/swirl.yaml").write_text("_target_: swirl.Swirl\n")
    monkeypatch.syspath_prepend(tmp_path)
    folder = train(
        "--config-dir=mine", "model/transform=swirl", "model/arrangement=inverse_compositional"
    )
    model = load_model(folder / "checkpoints/last.ckpt", trusted=True)
    assert model.transformer.localizer(torch.rand(1, 1, 20, 20)).abs().item() > 0
