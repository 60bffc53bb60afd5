"""The examples in the docstrings and the manual run."""

import doctest
import importlib
import re
from pathlib import Path

import pytest
import torch

from stnkit.functional import affine_grid

_ROOT = Path(__file__).parents[1]
_MODULES_WITH_EXAMPLES = sorted(
    ".".join(path.relative_to(_ROOT).with_suffix("").parts)
    for path in _ROOT.glob("stnkit/**/*.py")
    if ">>> " in path.read_text(encoding="utf-8")
)


def run_examples(page):
    names = {}
    for example in re.findall(r"```python\n(.*?)```", (_ROOT / page).read_text(), re.DOTALL):
        exec(example, names)
    return names


@pytest.mark.parametrize("module", _MODULES_WITH_EXAMPLES)
def test_docstrings(module):
    results = doctest.testmod(importlib.import_module(module))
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
    assert run_examples(page)[name].shape == shape


def test_the_added_transform_does_what_the_page_says():
    names = run_examples("docs/transforms.md")
    assert not torch.allclose(names["twisted"], names["crops"])
    identity = affine_grid(torch.eye(2, 3).expand(8, 2, 3), (16, 24))
    torch.testing.assert_close(names["undone"], identity)


def test_links_lead_to_pages_and_headings():
    for page in [_ROOT / "README.md", *_ROOT.glob("docs/*.md")]:
        for name, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name} links to {name}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
                assert anchor in anchors, f"{page.name} links to {name}#{anchor}"
