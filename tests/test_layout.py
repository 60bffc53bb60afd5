"""No import runs upward."""

import ast
from importlib.util import resolve_name
from pathlib import Path

_ROOT = Path(__file__).parents[1]
_TOP_DOWN = (
    *("cli", "registration", "inference", "training", "data", "models", "images", "_workers"),
    *("nn", "functional", "_onnx", "_ops", "reference", "_precision", "_settings"),
)


def _imported_names(path):
    package = ".".join(path.relative_to(_ROOT).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def test_each_part_imports_only_those_below_it():
    for path in _ROOT.glob("stnkit/**/*.py"):
        part = path.relative_to(_ROOT).with_suffix("").parts[1]
        if not part.startswith("__"):
            used = {n.split(".")[1] for n in _imported_names(path) if n.startswith("stnkit.")}
            assert used <= set(_TOP_DOWN[_TOP_DOWN.index(part) :]), path
