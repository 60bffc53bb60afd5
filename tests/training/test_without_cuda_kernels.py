"""A build with CPU kernels only says so, because pip does not."""

from pathlib import Path

import pytest
import torch
from lightning.pytorch.strategies import SingleDeviceStrategy

from stnkit._ops import library

CHECKPOINT = f"checkpoint={Path(__file__).parent}/format_1/affine.ckpt"


@pytest.fixture(autouse=True)
def _built_without_them(monkeypatch):
    monkeypatch.setattr(library, "cuda_failure", ImportError("stnkit was built without them"))


def test_the_commands_say_so_unless_the_cpu_was_asked_for(train, cli, capsys):
    if torch.accelerator.is_available():
        pytest.skip("needs a machine with no GPU")
    for kind, count in [("auto", 2), ("cpu", 0)]:
        train("model=fcn", f"trainer.accelerator={kind}")
        cli("evaluate", CHECKPOINT, f"trainer.accelerator={kind}")
        assert capsys.readouterr().err.count("CPU kernels only") == count
    cli("info")
    assert "none: stnkit was built without them" in capsys.readouterr().out


def test_a_gpu_is_refused_with_the_remedies_before_anything_is_written(
    train, cli, tmp_path, monkeypatch
):
    gpu, remedies = torch.device("cuda", 0), "built without them.*STNKIT_CUDA=ON.*accelerator=cpu"
    monkeypatch.setattr(SingleDeviceStrategy, "root_device", gpu)
    monkeypatch.setattr("stnkit.training.devices._find_device", lambda *_: gpu)
    with pytest.raises(SystemExit, match=remedies):
        train("model=fcn")
    with pytest.raises(SystemExit, match=remedies):
        cli("predict", CHECKPOINT, "input=.", "output_dir=out")
    assert not list(tmp_path.iterdir())
