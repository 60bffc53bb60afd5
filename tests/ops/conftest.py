from importlib.util import find_spec

import pytest
import torch

collect_ignore = [] if find_spec("hypothesis") else ["test_properties.py"]


@pytest.fixture(autouse=True)
def _seeded_and_modest():
    """On a busy machine threads only spin for each other. Tests of threading ask for their own."""
    torch.manual_seed(0)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
