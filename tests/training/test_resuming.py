"""However a run stops, it continues to the weights of an unbroken one."""

import resource
import shlex
import signal
from unittest import mock

import pytest
import torch

from stnkit.training.checkpoints import load_model
from stnkit.training.classification import Classification

NOISY = ["model=fcn", "model._target_=users_code.Noisy", "model.hidden=[8]"]
EIGHT_STEPS = ["trainer.max_steps=8", "trainer.val_check_interval=3", *NOISY]

pytestmark = pytest.mark.usefixtures("users_code")


def callback(name, /, **arguments):
    settings = "".join(f",{key}:{value}" for key, value in arguments.items())
    return f"+trainer.callbacks=[{{_target_:users_code.{name}{settings}}}]"


def spoil_losses(patch, first_step, spoil):
    original = Classification.training_loss

    def training_loss(self, batch):
        loss = original(self, batch)
        return spoil(loss) if self.global_step >= first_step else loss

    patch.setattr(Classification, "training_loss", training_loss)


@pytest.fixture
def assert_same_run(saved, metrics):
    def check(folder, unbroken):
        for name in ("last", "best"):
            ours, theirs = (saved(run, name)["state_dict"] for run in (folder, unbroken))
            torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
        speed = {"train/steps_per_second": 0}
        assert metrics(folder) | speed == metrics(unbroken) | speed

    return check


@pytest.mark.parametrize(
    ("same_folder", "accumulated", "crash", "kept"),
    [(True, 1, 4, 3), (False, 2, 7, 6), (True, 1, 1, 0)],
)
def test_after_a_crash(
    train, curve, saved, assert_same_run, tmp_path, same_folder, accumulated, crash, kept
):
    settings = [*EIGHT_STEPS, f"+trainer.accumulate_grad_batches={accumulated}"]
    unbroken, broken = train(*settings), tmp_path / "broken"
    with pytest.MonkeyPatch.context() as patch:
        spoil_losses(patch, crash, lambda loss: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            train(*settings, folder=broken)
    assert saved(broken)["global_step"] == kept

    resume = f"resume={broken}/checkpoints/last.ckpt"
    resumed = train(*settings, resume, folder=broken if same_folder else None)
    assert_same_run(resumed, unbroken)
    for tag in ("train/loss", "val/loss"):
        expected = {s: v for s, v in curve(unbroken, tag).items() if same_folder or s >= kept}
        assert curve(resumed, tag) == expected
    assert saved(broken)["global_step"] == (8 if same_folder else kept)


def test_signals_save_first(train, saved, curve, assert_same_run, tmp_path):
    settings = [*EIGHT_STEPS, "+trainer.accumulate_grad_batches=2"]
    unbroken, broken, resume = train(*settings), tmp_path / "broken", []
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    # Between validations, twice in a row, at a validation, and at the last step.
    for name, step in [("SIGINT", 1), ("SIGTERM", 2), ("SIGTERM", 6), ("SIGINT", 8)]:
        with pytest.raises(SystemExit) as stop:
            train(*settings, *resume, callback("SendSignal", name=name, step=step), folder=broken)
        assert stop.value.code == 128 + signal.Signals[name]
        assert saved(broken)["global_step"] == step
        resume = [f"resume={broken}/checkpoints/last.ckpt"]
    assert_same_run(train(*settings, *resume, folder=broken), unbroken)
    for tag in ("train/loss", "val/loss"):
        assert curve(broken, tag) == curve(unbroken, tag)
    assert [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)] == handlers


def test_the_printed_command_continues_the_run(train, cli, assert_same_run, tmp_path, capsys):
    settings, broken = ["trainer.max_steps=5", "seed=3", "model=cnn"], tmp_path / "my run (é=1)"
    original = Classification.training_loss

    def interrupted(self, batch):
        signal.raise_signal(signal.SIGINT)
        return original(self, batch)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Classification, "training_loss", interrupted)
        with pytest.raises(SystemExit):
            train(*settings, folder=broken)
    program, *arguments = shlex.split(capsys.readouterr().err.splitlines()[-1])
    assert program == "stnkit"
    cli(*arguments)
    assert_same_run(broken, train(*settings))


@pytest.mark.parametrize(
    ("stop", "code", "kept"),
    [
        (callback("DieWhileSaving", step=4), -signal.SIGKILL, 3),
        (callback("SendSignal", name="SIGINT", step=2, group=True), 130, 2),
        (callback("SendSignal", name="SIGTERM", step=3, group=True), 143, 3),
    ],
    ids=["killed in mid-write", "Ctrl-C", "SIGTERM"],
)
def test_a_stopped_process_with_loading_workers(
    train, train_arguments, launch, make_photos, saved, assert_same_run, tmp_path, stop, code, kept
):
    photos = ["data=image_folder", f"data.root={make_photos()}", "data.batch_size=4"]
    settings = [*EIGHT_STEPS, *photos, "+data.augment._target_=users_code.Speckle"]
    broken = tmp_path / "broken"
    process = launch(*train_arguments(*settings, stop, "data.workers=2", folder=broken))
    process.join(300)
    assert process.exitcode == code
    assert saved(broken)["global_step"] == kept
    for name in ("last", "best")[: 1 + (kept >= 3)]:
        load_model(broken / f"checkpoints/{name}.ckpt", trusted=True)
    train(*settings, f"resume={broken}/checkpoints/last.ckpt", folder=broken)
    assert_same_run(broken, train(*settings))
    assert {path.name for path in (broken / "checkpoints").iterdir()} <= {
        *("best.ckpt", "last.ckpt", ".best.ckpt.partial")
    }


def test_a_failed_write_keeps_the_old_checkpoint(train, saved):
    folder = train("model=fcn")
    resume = f"resume={folder}/checkpoints/last.ckpt"
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**21, limits[1]))  # Half a checkpoint.
    try:
        with pytest.raises(SystemExit, match=r"could not write .*\.ckpt.*File too large"):
            train("model=fcn", resume, "trainer.max_steps=6", folder=folder)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert saved(folder)["global_step"] == saved(folder, "best")["global_step"] == 4
    assert len(list((folder / "checkpoints").iterdir())) == 2


def test_a_moved_run_keeps_its_best(train, saved, metrics, tmp_path, monkeypatch):
    first = train("model=fcn", "trainer.max_steps=20", "data.batch_size=64")
    error = metrics(first)["val/error_percent"]
    moved = first.rename(tmp_path / "moved")
    spoil_losses(monkeypatch, 0, lambda loss: -100 * loss)
    longer = ["model=fcn", "data.batch_size=64", "trainer.max_steps=40"]
    longer.append(f"resume={moved}/checkpoints/last.ckpt")
    for folder in (train(*longer), train(*longer, folder=moved)):
        assert (saved(folder, "best")["global_step"], saved(folder)["global_step"]) == (20, 40)
        assert metrics(folder)["val/error_percent"] == error
    with pytest.raises(SystemExit, match=r"in place would replace .*last\.ckpt"):
        train(*longer[:3], f"resume={moved}/checkpoints/best.ckpt", folder=moved)


def test_a_finished_run_can_be_extended_but_not_changed(train, cli, curve, saved, tmp_path):
    last, longer = train("model=fcn") / "checkpoints/last.ckpt", tmp_path / "longer"
    resume = f"resume={last}"
    with mock.patch("torch.load", wraps=torch.load) as load:
        cli("train", resume, "trainer.max_steps=6", f"output_dir={longer}")
    assert [call.args[0].name for call in load.call_args_list].count(str(last)) == 1
    assert saved(longer)["global_step"] == 6
    assert list(curve(longer, "train/loss")) == [4, 5]
    assert curve(longer, "lr/classifier")[5] > 0
    for change, message in [
        ("seed=1", "seed was 0 and is now 1"),
        ("+trainer.accumulate_grad_batches=2", "accumulate_grad_batches was 1 and is now 2"),
        ("trainer.max_steps=3", "is at step 4, past trainer.max_steps=3"),
    ]:
        with pytest.raises(SystemExit, match=message):
            train("model=fcn", resume, change)


def test_a_requeued_slurm_job_continues_by_itself(train, curve, saved, tmp_path, monkeypatch):
    folder = tmp_path / "job"
    with pytest.raises(SystemExit):
        train(*EIGHT_STEPS, callback("SendSignal", name="SIGTERM", step=2), folder=folder)
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    train(*EIGHT_STEPS, callback("RecordBatches"), folder=folder)
    assert len((tmp_path / "seen0.txt").read_text().splitlines()) == 6
    assert list(curve(folder, "train/loss")) == list(range(8))


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("trainer.log_every_n_steps=1", "training loss is NaN at step 5"),
        ("trainer.log_every_n_steps=50", "validation loss is NaN at step 6"),
        ("+trainer.limit_val_batches=0", "weights are NaN or infinite at step 6"),
    ],
)
def test_nan_stops_the_run_and_keeps_the_last_good_checkpoint(
    train, saved, tmp_path, monkeypatch, setting, message
):
    spoil_losses(monkeypatch, 4, lambda loss: loss * torch.nan)
    with pytest.raises(SystemExit, match=message):
        train(*EIGHT_STEPS, "trainer.log_every_n_steps=50", setting, folder=tmp_path)
    assert saved(tmp_path)["global_step"] == 3
    assert all(weight.isfinite().all() for weight in saved(tmp_path)["state_dict"].values())
