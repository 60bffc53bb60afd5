import os
from importlib.util import find_spec

import pytest
import torch

collect_ignore = [] if find_spec("hypothesis") else ["test_properties.py"]


@pytest.fixture(autouse=True)
def _seeded_and_modest():
    """Parallel workers get one thread each; the tests of threading ask for their own."""
    torch.manual_seed(0)
    threads = torch.get_num_threads()
    torch.set_num_threads(1 if "PYTEST_XDIST_WORKER" in os.environ else min(threads, 2))
    yield
    torch.set_num_threads(threads)
