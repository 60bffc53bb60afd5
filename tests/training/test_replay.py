"""A replayed step learns what the ordinary one does, and is used only where it can."""

import itertools
import logging
import math
import signal
from functools import partial
from typing import ClassVar

import pytest
import torch
from lightning.pytorch import Callback, Trainer
from simulated_graphs import simulate_graphs
from torch import nn

from stnkit.training.classification import Classification
from stnkit.training.optimizers import Muon
from stnkit.training.replay import ReplayedStep
from stnkit.training.schedules import WarmupCosine

STEPS = 8
REPLAYS = STEPS - 2
ADAMW = partial(torch.optim.AdamW, lr=0.01, fused=True)
SGD = partial(torch.optim.SGD, lr=0.1, momentum=0.9, fused=True)


@pytest.fixture
def graphs(device, monkeypatch):
    """The device, with real or imitated graphs, and repeatable kernels."""
    if device.type == "cpu":
        simulate_graphs(monkeypatch)
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    return device


class Counting(nn.Module):
    """Scales by the number of calls, which a replay would freeze."""

    calls = 0

    def forward(self, input):
        self.calls += 1
        return input / self.calls


class Squaring(nn.Module):
    replayable = True

    def forward(self, input):
        return input.square()


class SquaringOnce(Squaring):
    pass


class Branching(nn.Module):
    replayable = True

    def forward(self, input):
        return input if input.sum() > 0 else -input


class Annealing(Callback):
    def on_train_batch_end(self, trainer, task, *args):
        task.label_smoothing = 1 / (1 + trainer.global_step)


class Penalized(Classification):
    replayable = True

    def training_step(self, batch):
        return super().training_step(batch) + self.model[0].weight.square().sum()


def hooked():
    layer, calls = nn.Identity(), itertools.count(1)
    layer.register_forward_hook(lambda module, args, output: output / next(calls))
    return layer


def patched():
    layer, calls = nn.Identity(), itertools.count(1)
    layer.forward = lambda input: input / next(calls)
    return layer


def compiled():
    layer = nn.Sequential(nn.ReLU())
    layer.compile(backend="eager")
    return layer


def fit(device, cuda_graph, layer=nn.ReLU, optimizer=ADAMW, task=Classification, sizes=(6,), **own):
    torch.manual_seed(0)
    batches = [
        (torch.randn(size, 5), torch.randint(3, (size,)))
        for size in itertools.islice(itertools.cycle(sizes), 2 * STEPS)
    ]
    model = nn.Sequential(nn.Linear(5, 7), layer(), nn.Linear(7, 3))
    learner = task(model, optimizer, WarmupCosine(0.3), cuda_graph=cuda_graph)
    quiet = {"enable_checkpointing": False, "enable_progress_bar": False, "logger": False}
    Trainer(
        accelerator=device.type,
        devices=1,
        max_steps=STEPS,
        limit_val_batches=0,
        enable_model_summary=False,
        **quiet,
        **own,
    ).fit(learner, torch.utils.data.DataLoader(batches, batch_size=None))
    return learner


def assert_same_learning(device, replays, **settings):
    plain, fast = (fit(device, cuda_graph, **settings) for cuda_graph in (False, True))
    assert (plain.replayed_steps, fast.replayed_steps) == (0, replays)
    torch.testing.assert_close(fast.state_dict(), plain.state_dict(), atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"optimizer": SGD},
        {"optimizer": partial(torch.optim.RMSprop, lr=0.01)},
        {"optimizer": partial(Muon, lr=0.01, weight_decay=0.1)},
        {"gradient_clip_val": 0.01},
        {"precision": "bf16-mixed"},
        # The bias before it has a gradient of pure rounding error, which Adam would scale up.
        {"layer": partial(nn.BatchNorm1d, 7), "optimizer": SGD},
        {"layer": nn.Dropout},
        {"layer": Squaring},
    ],
    ids=[
        "adamw",
        "sgd",
        "rmsprop",
        "muon",
        "clipped",
        "bfloat16",
        "batch_norm",
        "dropout",
        "vouched",
    ],
)
def test_a_replay_learns_the_same_weights(graphs, settings):
    assert_same_learning(graphs, REPLAYS, **settings)


def test_a_batch_of_another_shape_runs_in_the_ordinary_way(graphs):
    assert_same_learning(graphs, REPLAYS - 2, sizes=(6, 6, 6, 1, 6, 4, 6, 6))


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"layer": Counting}, "Counting does not declare `replayable = True`"),
        ({"layer": SquaringOnce}, "SquaringOnce does not declare"),
        ({"layer": hooked}, "model.1 has hooks"),
        ({"layer": patched}, "model.1.forward is a function from outside"),
        ({"layer": compiled}, "the model is compiled"),
        ({"task": Penalized}, "Penalized has its own `training_step`"),
        ({"callbacks": Annealing()}, "Annealing does not declare"),
        ({"optimizer": partial(torch.optim.LBFGS, max_iter=2)}, "LBFGS evaluates the loss"),
        ({"accumulate_grad_batches": 2}, "gradients are accumulated"),
    ],
)
def test_what_a_replay_would_miss_is_not_replayed(graphs, caplog, settings, reason):
    with caplog.at_level(logging.INFO, "lightning.pytorch.utilities.rank_zero"):
        logging.getLogger("lightning.pytorch.utilities.rank_zero").addHandler(caplog.handler)
        assert fit(graphs, True, **settings).replayed_steps == 0
        logging.getLogger("lightning.pytorch.utilities.rank_zero").removeHandler(caplog.handler)
    assert reason in caplog.text


@pytest.mark.parametrize(
    "settings",
    [
        {"layer": Branching},
        {"layer": partial(nn.BatchNorm1d, 7, momentum=None)},
        {"precision": "16-mixed"},
    ],
    ids=["branch", "cumulative_batch_norm", "float16"],
)
def test_a_step_that_reads_from_the_gpu_is_not_replayed(cuda, settings):
    assert_same_learning(cuda, 0, **settings)


def test_the_command_logs_validates_and_resumes_alike(graphs, train, curve, saved, monkeypatch):
    common = [
        f"trainer.accelerator={graphs.type}",
        "trainer.max_steps=23",
        "trainer.val_check_interval=10",
        "trainer.log_every_n_steps=5",
        "optimizer=sgd",
        "optimizer.lr=0.01",
    ]
    plain = train(*common, "task.cuda_graph=false")
    monkeypatch.setattr("stnkit.training.replay_loop._LONGEST_SILENCE_S", math.inf)
    seen, watch = [], Classification.on_train_batch_end

    def on_train_batch_end(task, *args):
        seen.append(task.global_step)
        watch(task, *args)

    monkeypatch.setattr(Classification, "on_train_batch_end", on_train_batch_end)
    fast = train(*common)
    assert seen == [1, 2, 3, 5, 10, 15, 20, 23]

    def replay_until_signal(step, graph, replay=ReplayedStep._replay):
        if step.replays == 10:
            signal.raise_signal(signal.SIGTERM)
        return replay(step, graph)

    resumed = plain.with_name("resumed")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(ReplayedStep, "_replay", replay_until_signal)
        train(*common, folder=resumed)
    assert saved(resumed)["global_step"] == 15
    train(*common, f"resume={resumed}/checkpoints/last.ckpt", folder=resumed)

    expected = saved(plain)
    for folder in (fast, resumed):
        for tag in ("train/loss", "val/loss", "lr/localizer", "transformer/gradient_norm"):
            assert curve(folder, tag) == pytest.approx(curve(plain, tag), rel=1e-3), tag
        actual = saved(folder)
        torch.testing.assert_close(actual["state_dict"], expected["state_dict"], atol=1e-5, rtol=0)
        assert actual["lr_schedulers"] == expected["lr_schedulers"]
        (ours,), (theirs,) = actual["optimizer_states"], expected["optimizer_states"]
        assert ours["param_groups"] == theirs["param_groups"]
    for key in ("state_dict", "batch_progress", "scheduler_progress"):
        ours, theirs = (saved(run)["loops"]["fit_loop"] for run in (fast, plain))
        assert ours[f"epoch_loop.{key}"] == theirs[f"epoch_loop.{key}"]


def test_the_steps_between_two_logged_ones_keep_double_precision(graphs, train, saved):
    common = [f"trainer.accelerator={graphs.type}", "model=fcn", "trainer.precision=64-true"]
    common += ["trainer.max_steps=10", "trainer.log_every_n_steps=10", "optimizer=sgd"]
    plain, fast = (saved(train(*common, f"task.cuda_graph={on}")) for on in (False, True))
    torch.testing.assert_close(fast["state_dict"], plain["state_dict"], atol=1e-6, rtol=0)


class Listening(Callback):
    replayable = True
    steps: ClassVar = []

    def on_train_batch_end(self, trainer, *args):
        self.steps.append(trainer.global_step)


def test_a_users_callback_sees_every_step(graphs, train, monkeypatch):
    monkeypatch.setattr(Listening, "steps", [])
    train(
        f"trainer.accelerator={graphs.type}",
        "model=fcn",
        "trainer.max_steps=10",
        "trainer.log_every_n_steps=10",
        f"+trainer.callbacks=[{{_target_:{__name__}.Listening}}]",
    )
    assert Listening.steps == list(range(1, 11))
