"""The examples in the docstrings and the manual run."""

import doctest
import re
from pathlib import Path

import pytest

from stnkit.functional import _matrices, _resizing, _sampling, _splatting
from stnkit.nn import transformer, transforms

_ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    "module", [_matrices, _resizing, _sampling, _splatting, transformer, transforms]
)
def test_docstrings(module):
    results = doctest.testmod(module)
    assert results.attempted and not results.failed


@pytest.mark.parametrize(
    ("page", "name", "shape"),
    [
        ("README.md", "small", (8, 3, 32, 32)),
        ("docs/operators.md", "crops", (1000, 3, 8, 32)),
        ("docs/antialiasing.md", "stripes", (1, 1, 255, 255)),
        ("docs/data.md", "images", (32, 1, 40, 40)),
    ],
)
def test_manual(page, name, shape):
    names = {}
    for example in re.findall(r"```python\n(.*?)```", (_ROOT / page).read_text(), re.DOTALL):
        exec(example, names)
    assert names[name].shape == shape


def test_links_lead_to_pages_and_headings():
    for page in [_ROOT / "README.md", *_ROOT.glob("docs/*.md")]:
        for name, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name} links to {name}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
                assert anchor in anchors, f"{page.name} links to {name}#{anchor}"
