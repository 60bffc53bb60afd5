"""Several processes, launchers, mixed precision and compilation. Ranks meet on the loopback."""

import os
import socket
import stat

import pytest
import torch

from stnkit.training.checkpoints import load_model

RECORD = "+trainer.callbacks=[{_target_:users_code.RecordBatches}]"
NOISY = ["model=fcn", "model._target_=users_code.Noisy", "model.hidden=[8]"]

pytestmark = pytest.mark.usefixtures("users_code")


@pytest.fixture
def photos(make_photos):
    """Five validation batches, the last one short, for two ranks to share unevenly."""
    make_photos("photos/train", count=8)
    make_photos("photos/test", count=3)
    root = make_photos("photos/val", count=7).parent
    return [
        "data=image_folder",
        f"data.root={root}",
        "data.batch_size=4",
        "data.evaluation_batch_size=3",
    ]


@pytest.fixture
def two_nodes(launch, train_arguments):
    """Start the two processes of a run as a cluster would, and return their exit codes."""

    def run(*arguments, folder, slurm=False):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
        processes = []
        for rank in "01":
            place = {"NODE_RANK": rank}
            if slurm:
                place = {"SLURM_PROCID": rank, "SLURM_NODEID": rank, "SLURM_LOCALID": "0"}
                place |= {"SLURM_NTASKS": "2", "SLURM_NTASKS_PER_NODE": "1", "SLURM_NNODES": "2"}
                place |= {"SLURM_JOB_NAME": "stnkit", "SLURM_JOB_ID": "1"}
            command = train_arguments(*arguments, "trainer.num_nodes=2", folder=folder)
            processes.append(launch(*command, **meeting, **place))
        for process in processes:
            process.join(300)
        return [process.exitcode for process in processes]

    return run


def seen(folder, rank):
    lines = [line.split() for line in (folder / f"seen{rank}.txt").read_text().splitlines()]
    return {line[0] for line in lines}, [line[1:] for line in lines]


def test_a_sweep_on_two_devices_runs_each_job_once(train, cli, metrics, tmp_path):
    environment = set(os.environ)
    sweep = train("-m", "seed=0,1", "trainer.devices=2", RECORD)
    assert {path.name for path in sweep.iterdir()} == {"0", "1", "multirun.yaml"}
    assert not {"LOCAL_RANK", "MASTER_PORT"} & (set(os.environ) - environment)
    (first_seeds, first), (second_seeds, second) = seen(tmp_path, 0), seen(tmp_path, 1)
    assert len(first) == len(second) == 2 * 4
    assert len({tuple(batch) for batch in first + second}) == 16
    assert not first_seeds & second_seeds
    for job in "01":
        assert len(list((sweep / job).glob("events.*"))) <= 2
        checkpoint = f"checkpoint={sweep / job}/checkpoints/best.ckpt"
        cli("evaluate", checkpoint, "trainer.accelerator=cpu", f"output_dir=alone{job}")
        assert metrics(tmp_path / f"alone{job}").items() <= metrics(sweep / job).items()


def test_two_nodes_share_the_data_and_stop_together(
    two_nodes, cli, photos, saved, metrics, tmp_path
):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    assert two_nodes(*photos, *NOISY, RECORD, folder=whole) == [0, 0]
    first_pass = [
        image for rank in (0, 1) for batch in seen(tmp_path, rank)[1][:2] for image in batch
    ]
    assert len(set(first_pass)) == 16

    checkpoint = f"checkpoint={whole}/checkpoints/best.ckpt"
    cli("evaluate", checkpoint, "input=photos/val", "trusted=true", "output_dir=alone")
    alone = metrics(tmp_path / "alone")["test/error_percent"]
    assert metrics(whole)["val/error_percent"] == pytest.approx(alone)

    stop = "+trainer.callbacks=[{_target_:users_code.SendSignal,name:SIGTERM,step:2,rank:1}]"
    assert two_nodes(*photos, *NOISY, stop, folder=broken, slurm=True) == [143, 0]
    assert saved(broken)["global_step"] == 2
    resume = f"resume={broken}/checkpoints/last.ckpt"
    assert two_nodes(*photos, *NOISY, resume, folder=broken, slurm=True) == [0, 0]
    ours, theirs = (saved(folder)["state_dict"] for folder in (broken, whole))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def test_divergence_stops_every_rank(two_nodes, photos, saved, tmp_path):
    diverging = ["model=fcn", "optimizer=sgd", "optimizer.lr=1e30"]
    assert two_nodes(*photos, *diverging, folder=tmp_path / "run") == [1, 0]
    assert saved(tmp_path / "run")["global_step"] == 0


def test_a_submitted_job_continues_after_its_time_limit(train, photos, curve, tmp_path):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    warning = "+trainer.callbacks=[{_target_:users_code.SendSignal,name:SIGUSR2,step:2}]"
    sweep = train("-m", "hydra/launcher=submitit_local", *photos, "model=fcn", warning)
    logs = "".join(path.read_text() for path in sweep.glob(".submitit/*/*.err"))
    assert logs.count("saved step 2 on SIGUSR2") == 1
    assert list(curve(sweep / "0", "train/loss")) == [0, 1, 2, 3]
    assert (sweep / "0/metrics.json").exists()


def test_the_slurm_launcher_asks_for_a_task_per_device(train, tmp_path, monkeypatch):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    for name in ("sbatch", "srun"):
        (tmp_path / name).write_text(f'#!/bin/sh\ncp "$1" "{tmp_path}/script"; exit 1\n')
        (tmp_path / name).chmod(stat.S_IRWXU)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    with pytest.raises(SystemExit, match="sbatch"):
        train("-m", "hydra/launcher=slurm", "trainer.devices=4", "trainer.num_nodes=2")
    script = (tmp_path / "script").read_text()
    for option in ("nodes=2", "ntasks-per-node=4", "gpus-per-node=4", "signal=USR2"):
        assert f"#SBATCH --{option}" in script


def test_mixed_precision_follows_full_precision(train, curve, saved, device):
    common = ["trainer.max_steps=6", f"trainer.accelerator={device.type}"]
    full = curve(train(*common), "train/loss")
    for precision in ["bf16-mixed", "16-mixed"][: 1 + (device.type == "cuda")]:
        folder = train(*common, f"trainer.precision={precision}")
        assert curve(folder, "train/loss") != full
        assert curve(folder, "train/loss") == pytest.approx(full, abs=0.03)
        assert {weight.dtype for weight in saved(folder)["state_dict"].values()} == {torch.float32}


def test_gradients_are_clipped_under_mixed_precision(train, saved):
    def weights(*overrides):
        folder = train("optimizer=sgd", "trainer.precision=bf16-mixed", *overrides)
        return saved(folder)["state_dict"]

    free, slack = weights(), weights("+trainer.gradient_clip_val=1e9")
    tight = weights("+trainer.gradient_clip_val=1e-3")
    assert all(torch.equal(free[name], slack[name]) for name in free)
    assert not all(torch.equal(free[name], tight[name]) for name in free)


def test_a_compiled_run_equals_a_plain_one(train, curve, saved, monkeypatch, device):
    from torch._dynamo.utils import counters

    if device.type == "cpu":
        # The same tracing, without a minute in the C++ compiler.
        original = torch.compile
        monkeypatch.setattr(torch, "compile", lambda call: original(call, backend="aot_eager"))
    torch.compiler.reset()
    counters.clear()
    common = ["trainer.val_check_interval=2", f"trainer.accelerator={device.type}"]
    plain, compiled = train(*common), train(*common, "compile=true")
    assert counters["stats"]["unique_graphs"] == 1
    assert curve(compiled, "train/loss") == pytest.approx(curve(plain, "train/loss"), abs=5e-3)
    assert saved(compiled)["state_dict"].keys() == saved(plain)["state_dict"].keys()
    load_model(compiled / "checkpoints/best.ckpt")


def test_a_deterministic_gpu_run_repeats_and_resumes(train, saved, tmp_path, cuda):
    common = ["trainer.accelerator=cuda", "trainer.deterministic=true", "trainer.max_steps=12"]
    first, second = (saved(train(*common))["state_dict"] for _ in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)

    stop = "+trainer.callbacks=[{_target_:users_code.SendSignal,name:SIGTERM,step:6}]"
    with pytest.raises(SystemExit):
        train(*common, *NOISY, stop, folder=tmp_path / "broken")
    resumed = train(*common, *NOISY, f"resume={tmp_path}/broken/checkpoints/last.ckpt")
    expected = saved(train(*common, *NOISY))["state_dict"]
    torch.testing.assert_close(saved(resumed)["state_dict"], expected, rtol=0, atol=0)
