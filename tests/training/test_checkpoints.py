"""What a checkpoint holds, and what it may do when it is opened."""

import os
from pathlib import Path

import pytest
import torch

from stnkit.data import DistortedImages, RotateTranslateScale
from stnkit.training.checkpoints import load_model
from stnkit.training.classification import Classification
from stnkit.training.errors import RunError


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.fixture
def every_use(cli, make_photos):
    """The commands that open a checkpoint, as functions of its path."""
    photos = make_photos(count=1)
    return {
        "evaluate": lambda path: cli("evaluate", f"checkpoint={path}"),
        "predict": lambda path: cli(
            "predict", f"checkpoint={path}", f"input={photos}", "output_dir=out"
        ),
        "resume": lambda path: cli("train", f"resume={path}", "output_dir=resumed"),
    }


def test_the_reported_error_is_the_best_checkpoints(train, saved, metrics, monkeypatch):
    original = Classification.training_loss
    monkeypatch.setattr(
        Classification,
        "training_loss",
        lambda self, batch: original(self, batch) * (-100 if self.global_step >= 20 else 1),
    )
    folder = train(
        "trainer.max_steps=40", "trainer.val_check_interval=20", "data.batch_size=64", "model=fcn"
    )
    assert (saved(folder, "best")["global_step"], saved(folder)["global_step"]) == (20, 40)
    model = load_model(folder / "checkpoints/best.ckpt")
    ((images, labels),) = DistortedImages(
        "digits", ".", RotateTranslateScale(), 1
    ).test_dataloader()
    error_percent = 100 * (model(images).argmax(1) != labels).float().mean().item()
    assert metrics(folder)["test/error_percent"] == pytest.approx(error_percent)


def test_a_stored_config_runs_no_foreign_code(train, saved, every_use, tmp_path):
    folder, path = train("trainer.max_steps=1"), tmp_path / "foreign.ckpt"
    call = {"_target_": "os.mkdir", "_args_": ["ran"]}
    for section, value, uses in [
        ("model", call, every_use),
        ("model", [[call]], every_use),
        ("model", call | {"_target_": "stnkit.training.config.os.mkdir"}, every_use),
        ("model", "${oc.create:{_target_:os.mkdir,_args_:[ran]}}", every_use),
        ("model", {"_target_": "stnkit.data.ImageFolder", "root": "ran"}, ["evaluate", "predict"]),
        ("data", call, ["evaluate", "resume"]),
        ("task", call, ["evaluate", "resume"]),
        ("optimizer", call, ["resume"]),
        ("trainer", call, ["resume"]),
    ]:
        checkpoint = saved(folder)
        checkpoint["stnkit"]["config"][section]["extra"] = value
        torch.save(checkpoint, path)
        for use in uses:
            with pytest.raises(SystemExit, match=r"outside stnkit: .*(mkdir|Folder).*trusted=True"):
                every_use[use](path)
    assert not (tmp_path / "ran").exists()


def test_a_users_own_model_needs_their_word(train, cli, metrics, users_code, tmp_path):
    folder = train("model=fcn", "model._target_=users_code.Noisy", "model.hidden=[8]")
    path = folder / "checkpoints/best.ckpt"
    with pytest.raises(RunError, match=r"users_code\.Noisy.*trusted=True"):
        load_model(path)
    assert isinstance(load_model(path, trusted=True), users_code.Noisy)
    with pytest.raises(SystemExit, match="trusted must be true or false"):
        cli("evaluate", f"checkpoint={path}", "trusted=never")
    cli("evaluate", f"checkpoint={path}", "trusted=true", "trainer.accelerator=cpu", "output_dir=e")
    assert metrics(tmp_path / "e").items() <= metrics(folder).items()


def test_files_that_are_not_whole_checkpoints_are_named(train, saved, every_use, tmp_path):
    folder, path = train("model=fcn", "trainer.max_steps=1"), tmp_path / "other.ckpt"
    checkpoint = saved(folder)
    record, whole = checkpoint["stnkit"], (folder / "checkpoints/last.ckpt").read_bytes()
    assert record["format_version"] == 1
    middle = len(whole) // 2
    for content, message in [
        (checkpoint | {"stnkit": record | {"format_version": 2}}, "has checkpoint format 2"),
        (checkpoint | {"stnkit": record | {"config": 3}}, "is damaged"),
        ({"state_dict": {}}, "was not written by stnkit"),
        ({"stnkit": Path()}, "not a checkpoint of plain data"),
        (checkpoint | {"extra": MakesAFolder()}, "not a checkpoint of plain data"),
        (whole[:middle], "is damaged"),
        (whole[:middle] + b"flipped!" + whole[middle + 8 :], "is damaged"),
        (b"", "is damaged"),
    ]:
        path.write_bytes(content) if isinstance(content, bytes) else torch.save(content, path)
        for use in every_use.values():
            with pytest.raises(SystemExit, match=rf"other\.ckpt .*{message}"):
                use(path)
    assert not (tmp_path / "ran").exists()
