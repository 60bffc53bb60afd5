"""The API page gives the real signatures."""

import inspect
from pathlib import Path

import pytest

from stnkit import functional, nn

_ROOT = Path(__file__).parents[1]
_PUBLIC = {name: getattr(module, name) for module in (functional, nn) for name in module.__all__}
_NEVER_BUILT_BY_USERS = {"Frame", "Transform", "View"}


@pytest.mark.parametrize("name", sorted(_PUBLIC.keys() - _NEVER_BUILT_BY_USERS))
def test_signature(name):
    signature = inspect.signature(_PUBLIC[name])
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    page = " ".join((_ROOT / "docs/api.md").read_text().split())
    assert f" {name}{inspect.Signature(bare)} ".replace("'", '"') in page
