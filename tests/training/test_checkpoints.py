import json
from pathlib import Path

import pytest
import torch

from stnkit.data import DistortedImages, RotateTranslateScale
from stnkit.training.checkpoints import load_model
from stnkit.training.classification import Classification
from stnkit.training.errors import RunError

EIGHT_STEPS = ["trainer.max_steps=8", "trainer.val_check_interval=3"]


def read(folder, name="last"):
    return torch.load(folder / f"checkpoints/{name}.ckpt", weights_only=True)


def spoil_losses(patch, first_step, spoil):
    original = Classification.training_step

    def training_step(self, batch):
        loss = original(self, batch)
        return spoil(loss) if self.global_step >= first_step else loss

    patch.setattr(Classification, "training_step", training_step)


def test_the_reported_error_is_the_best_checkpoints(train, monkeypatch):
    spoil_losses(monkeypatch, 40, lambda loss: -100 * loss)
    folder = train(
        "trainer.max_steps=80", "trainer.val_check_interval=40", "data.batch_size=64", "model=fcn"
    )
    assert (read(folder, "best")["global_step"], read(folder)["global_step"]) == (40, 80)
    model = load_model(folder / "checkpoints/best.ckpt")
    ((images, labels),) = DistortedImages(
        "digits", ".", RotateTranslateScale(), 1
    ).test_dataloader()
    error_percent = 100 * (model(images).argmax(1) != labels).float().mean().item()
    reported = json.loads((folder / "metrics.json").read_text())["test/error_percent"]
    assert reported == pytest.approx(error_percent)


@pytest.mark.parametrize(("same_folder", "accumulated"), [(True, 1), (False, 2)])
def test_resuming_equals_an_unbroken_run(
    train, curve, tmp_path, monkeypatch, same_folder, accumulated
):
    settings = [*EIGHT_STEPS, f"+trainer.accumulate_grad_batches={accumulated}"]
    unbroken, broken = train(*settings), tmp_path / "broken"
    with monkeypatch.context() as patch:
        spoil_losses(patch, 4, lambda loss: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            train(*settings, folder=broken)
    assert read(broken)["global_step"] == 3

    resume = f"resume={broken}/checkpoints/last.ckpt"
    resumed = train(*settings, resume, folder=broken if same_folder else None)
    expected = read(unbroken)["state_dict"]
    torch.testing.assert_close(read(resumed)["state_dict"], expected, rtol=0, atol=0)
    losses = curve(unbroken, "train/loss")
    assert curve(resumed, "train/loss") == {
        step: loss for step, loss in losses.items() if same_folder or step >= 3
    }
    assert read(broken)["global_step"] == (8 if same_folder else 3)
    assert (resumed / "checkpoints/best.ckpt").exists()


def test_a_finished_run_can_be_extended_but_not_changed(train, curve):
    resume = f"resume={train('model=fcn')}/checkpoints/last.ckpt"
    longer = train("model=fcn", resume, "trainer.max_steps=6")
    assert read(longer)["global_step"] == 6
    assert list(curve(longer, "train/loss")) == [4, 5]
    assert curve(longer, "lr/classifier")[5] > 0
    with pytest.raises(SystemExit, match="seed was 0 and is now 1"):
        train("model=fcn", resume, "seed=1")


@pytest.mark.parametrize(("interval", "message"), [(1, "training .* step 5"), (50, "validation")])
def test_nan_stops_the_run_and_keeps_the_last_good_checkpoint(
    train, tmp_path, monkeypatch, interval, message
):
    spoil_losses(monkeypatch, 4, lambda loss: loss * torch.nan)
    with pytest.raises(SystemExit, match=message) as failure:
        train(*EIGHT_STEPS, f"trainer.log_every_n_steps={interval}", folder=tmp_path)
    assert "loss is NaN" in str(failure.value)
    assert read(tmp_path)["global_step"] == 3
    assert all(weight.isfinite().all() for weight in read(tmp_path)["state_dict"].values())


def test_foreign_checkpoints_are_refused(train, tmp_path):
    checkpoint, path = read(train()), tmp_path / "foreign.ckpt"
    record = checkpoint["stnkit"]
    assert record["format_version"] == 1

    record["config"]["model"]["transform"]["_target_"] = "stnkit.nn.transforms.Affine"
    torch.save(checkpoint, path)
    with pytest.raises(RunError, match=r"stnkit\.nn\.transforms\.Affine.*trusted=True"):
        load_model(path)
    assert load_model(path, trusted=True).transformer.transform.rank == 2

    record["format_version"] = 2
    for content, message in [
        (checkpoint, "has checkpoint format 2"),
        ({"state_dict": {}}, "not written by stnkit"),
        ({"stnkit": Path()}, "not a checkpoint of plain data"),
    ]:
        torch.save(content, path)
        with pytest.raises(RunError, match=message):
            load_model(path)
