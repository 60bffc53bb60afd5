"""The examples of docs/transforms.md, and of the docstrings beside it, run."""

import doctest
import re
from pathlib import Path

import pytest
import torch

from stnkit.nn import arrangements, matrices, points, thin_plate
from tests.nn.families import centres


@pytest.mark.parametrize("module", [arrangements, matrices, points, thin_plate])
def test_docstrings(module):
    results = doctest.testmod(module)
    assert results.attempted and not results.failed


def test_the_added_transform_does_what_the_page_says():
    page, names = (Path(__file__).parents[2] / "docs/transforms.md").read_text(), {}
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, names)
    assert not torch.allclose(names["twisted"], names["crops"])
    torch.testing.assert_close(names["undone"], centres((16, 24)).float().expand(8, -1, -1, -1))
