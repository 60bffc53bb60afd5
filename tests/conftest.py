import gc
import runpy
import sys
from pathlib import Path

import pytest
import torch

_SCRIPTS = Path(__file__).parents[1] / "experiments"
_HAS_CUDA = torch.cuda.is_available()
CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not _HAS_CUDA, reason="needs a CUDA device"))


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    """Neighbouring tests share imports and compilers, so each worker takes one long stretch."""
    from xdist.scheduler import WorkStealingScheduling

    return WorkStealingScheduling(config, log) if config.getoption("dist") == "load" else None


def pytest_configure():
    # Each full collection walks the millions of objects of torch, Lightning and the test tables.
    gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.freeze()


def pytest_sessionfinish():
    gc.freeze()  # pytest and Python collect several times on their way out.


@pytest.fixture(autouse=True)
def _seeded_on_one_thread():
    """On a busy machine threads only spin for each other. Tests of threading ask for their own."""
    (torch if _HAS_CUDA else torch.default_generator).manual_seed(0)
    torch.set_num_threads(1)


@pytest.fixture
def script(monkeypatch, tmp_path):
    """Run one of experiments/ in this process, and return its output folder."""
    global_hydra = pytest.importorskip("hydra.core.global_hydra").GlobalHydra
    monkeypatch.syspath_prepend(_SCRIPTS)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, f"output_dir='{tmp_path}/output'", *arguments])
        try:
            runpy.run_path(str(_SCRIPTS / name), run_name="__main__")
        finally:
            global_hydra.instance().clear()
        return tmp_path / "output"

    return run


@pytest.fixture(params=["cpu", CUDA])
def device(request):
    return torch.device(request.param)


@pytest.fixture(params=[CUDA])
def cuda(request):
    """For tests that mean nothing on a CPU. As a parameter, so that `-k cuda` finds them."""
    return torch.device(request.param)
