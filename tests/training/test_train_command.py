import math

import pytest
import torch
import yaml

from stnkit.training.checkpoints import load_model
from stnkit.training.diagnostics import OffImageWarning


def test_a_short_run_learns_and_fills_its_folder(train, metrics, events, curve, capsys, device):
    folder = train(
        "trainer.max_steps=300",
        "trainer.val_check_interval=200",
        "trainer.log_every_n_steps=50",
        "trainer.enable_progress_bar=true",
        f"trainer.accelerator={torch.device(device).type}",
        "data.batch_size=64",
    )
    results = metrics(folder)
    assert results["test/error_percent"] < 20
    assert results["train/steps_per_second"] > 0
    assert "300/300" in capsys.readouterr().out
    assert yaml.safe_load((folder / "config.yaml").read_text())["output_dir"] == str(folder)
    assert {path.name for path in (folder / "checkpoints").iterdir()} == {"best.ckpt", "last.ckpt"}
    assert list(curve(folder, "train/loss")) == [49, 99, 149, 199, 249, 299]
    validation = curve(folder, "val/error_percent")
    assert list(validation) == [199, 299]
    assert results["val/error_percent"] == pytest.approx(min(validation.values()))
    assert curve(folder, "transformer/off_image_percent")[299] < 30
    assert [image.step for image in events(folder).Images("transformer/regions")] == [199, 299]


@pytest.mark.parametrize("fused", [False, True])
def test_both_backends_follow_one_loss_curve(train, curve, device, fused):
    common = [
        "trainer.max_steps=12",
        f"model.fused={fused}",
        f"trainer.accelerator={torch.device(device).type}",
        "trainer.precision=64-true",
    ]
    ours, theirs = (
        curve(train(f"backend={backend}", *common), "train/loss") for backend in ("stnkit", "torch")
    )
    assert len(ours) == 12
    assert ours == pytest.approx(theirs, abs=1e-5)


@pytest.mark.parametrize("backend", ["stnkit", "torch"])
def test_only_the_torch_backend_calls_torchs_operators(train, monkeypatch, backend):
    names = {"affine_grid", "grid_sample", "interpolate"}
    called = set()
    for name in names:

        def spy(*args, name=name, original=getattr(torch.nn.functional, name), **kwargs):  # noqa: B008
            called.add(name)
            return original(*args, **kwargs)

        monkeypatch.setattr(torch.nn.functional, name, spy)
    train(f"backend={backend}", "trainer.max_steps=1")
    assert called == (names if backend == "torch" else set())


def test_a_sweep_gives_each_seed_its_own_repeatable_run(train, curve):
    sweep = train("seed=0,1,0", "-m", "model=fcn")
    first, second, third = (curve(sweep / str(job), "train/loss") for job in range(3))
    assert first == third != second
    record = (sweep / "multirun.yaml").read_text()
    with pytest.raises(SystemExit, match="already holds a sweep"):
        train("-m", "seed=7,8", folder=sweep)
    assert (sweep / "multirun.yaml").read_text() == record


@pytest.mark.parametrize(
    "start", ["", "\ufeff# @package _global_\r\n", "---\n# Größe\n# @package _global_\n"]
)
def test_a_users_own_experiment(train, tmp_path, start):
    file = tmp_path / "mine/experiment/narrow.yaml"
    file.parent.mkdir(parents=True)
    file.write_text(start + "defaults: [override /model: fcn]\nmodel: {hidden: [7]}\n", "utf-8")
    folder = train("--config-dir", "mine", "experiment=narrow")
    weights = load_model(folder / "checkpoints/last.ckpt").parameters()
    assert [tuple(weight.shape) for weight in weights] == [(7, 1764), (7,), (10, 7), (10,)]


def test_the_localizer_has_its_own_rate(train, curve):
    folder = train("optimizer.lr=0.01", "task.localizer_lr_scale=0.5", "schedule.warmup_fraction=0")
    cosine = [(1 + math.cos(math.pi * (step + 0.5) / 4)) / 2 for step in range(4)]
    for tag, peak in [("lr/classifier", 0.01), ("lr/localizer", 0.005)]:
        assert list(curve(folder, tag).values()) == pytest.approx([peak * c for c in cosine])


def test_the_thread_count_is_a_setting(train):
    train("threads=3", "model=fcn", "trainer.max_steps=1")
    assert torch.get_num_threads() == 3


def test_sliding_off_the_image_is_warned_of(train, curve):
    with pytest.warns(OffImageWarning, match=r"'transformer'.*task\.localizer_lr_scale"):
        folder = train("task.localizer_lr_scale=1000")
    assert curve(folder, "transformer/off_image_percent")[3] > 75


def test_a_new_run_leaves_an_old_folder_alone(train):
    folder = train("model=fcn")
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    with pytest.raises(SystemExit, match=r"already holds a run.*resume="):
        train("seed=1", folder=folder)
    assert {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()} == before


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("trainer.max_step=1", "unknown key 'trainer.max_step'; did you mean 'trainer.max_steps'"),
        ("colour=red", "unknown key 'colour'. .*--cfg job"),
        ("+sead=1", "unknown key 'sead'; did you mean 'seed'"),
        ("model=resnet", r"(?s)Could not find 'model/resnet'.*cnn.*fcn.*stn"),
        ("seed=abc", "seed must be a whole number of at least 0, got 'abc'"),
        ("seed=${nothing}", "'nothing' not found"),
        ("backend=cuda", "backend must be one of stnkit, torch, got 'cuda'"),
        ("model.mode=bilnear", "model: mode .*bilnear"),
        ("model.padding_mode=wrap", "model: padding_mode .*wrap"),
        ("model.size=20", "model: size must be a list of 2 whole numbers, got 20"),
        ("model.size=[4,4]", "model: kernel_sizes must leave at least one pixel"),
        ("model.fused=maybe", "model: fused must be true or false, got 'maybe'"),
        ("+model.depth=3", "model: .*unexpected keyword argument 'depth'"),
        ("model._target_=nowhere.Net", "model: .*nowhere"),
        ("data.batch_size=0", "data: batch_size must be a whole number of at least 1, got 0"),
        ("data.distortion.max_scale=0.5", "data: max_scale must be .* at least 0.7, got 0.5"),
        ("optimizer.lr=fast", "optimizer.lr must be a number of at least 0, got 'fast'"),
        ("task.label_smoothing=2", "task: label_smoothing must be a number from 0 to 1, got 2"),
        ("trainer.max_steps=0", "trainer.max_steps must be a whole number of at least 1, got 0"),
        ("+trainer.max_epochs=2", "set trainer.max_steps instead"),
        ("trainer.check_val_every_n_epoch=2", "set trainer.val_check_interval instead"),
        ("+trainer.max_time={seconds:0}", "trainer.max_time must be above zero"),
        ("trainer.accelerator=abacus", "trainer: .*abacus"),
        ("+trainer.max_step=2", "trainer: .*unexpected keyword argument 'max_step'"),
        ("resume=nothing.ckpt", "must be a file .* got nothing.ckpt"),
    ],
)
def test_a_wrong_setting_gets_a_short_message(train, tmp_path, override, message):
    with pytest.raises(SystemExit, match=message) as failure:
        train(override)
    assert len(str(failure.value)) < 400
    assert not list(tmp_path.iterdir())


def test_a_setting_that_lightning_refuses_late_gets_a_short_message(train):
    with pytest.raises(SystemExit, match=r"stnkit: trainer: .*limit_val_batches"):
        train("model=fcn", "+trainer.limit_val_batches=0.01")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"seed: [1\n", r"(?s)broken\.yaml.*line"),
        ("seed: 1".encode("utf-16"), "UTF-8"),
        (b"seed: '1'", "seed must be a whole number of at least 0, got '1'"),
        (b"seed: !!binary aGk=", "seed must be a whole number"),
        (b"model:\n\tsize: 1", r"(?s)\\t.*broken\.yaml.*line 2"),
    ],
)
def test_a_faulty_config_file_gets_a_short_message(train, tmp_path, content, message):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/broken.yaml").write_bytes(content)
    with pytest.raises(SystemExit, match=message):
        train("--config-dir", ".", "experiment=broken")


def test_missing_mnist_says_where_to_put_it(train, tmp_path):
    with pytest.raises(SystemExit) as failure:
        train("data=mnist", "data.root=empty")
    message = str(failure.value)
    assert "train-images-idx3-ubyte" in message
    assert str(tmp_path / "empty/MNIST/raw") in message
    assert "\n" not in message
