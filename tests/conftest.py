import pytest
import torch

CUDA = pytest.param(
    "cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
)


@pytest.fixture(autouse=True)
def _backend_flags_stay_settable():
    """Importing torch's own test tools, as some of its checks do, freezes them for later tests."""
    with torch.backends.__allow_nonbracketed_mutation():
        yield


@pytest.fixture(params=["cpu", CUDA])
def device(request):
    return torch.device(request.param)


@pytest.fixture(params=[CUDA])
def cuda(request):
    """For tests that mean nothing on a CPU. As a parameter, so that `-k cuda` finds them."""
    return torch.device(request.param)
