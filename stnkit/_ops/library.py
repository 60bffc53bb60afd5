"""Finds and loads the compiled kernels."""

import ctypes
import os
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NoReturn

import torch

_INSTRUCTION_SETS = ("baseline", "avx2", "avx512")

HOW_TO_REBUILD = "Rebuild by `STNKIT_CUDA=ON pip install --force-reinstall --no-deps .` in a clone"

fragment = torch.library.Library("stnkit", "FRAGMENT")


def _find(name: str) -> Path | None:
    package = find_spec("stnkit_kernels")
    folders = package.submodule_search_locations if package else None
    return next(
        (path for folder in folders or () if (path := Path(folder, f"{name}.so")).exists()), None
    )


def _usable_instruction_sets() -> tuple[str, ...]:
    """From the lowest to the highest that the processor has and `STNKIT_CPU` allows."""
    best = torch.backends.cpu.get_cpu_capability().lower()
    limit = os.environ.get("STNKIT_CPU") or _INSTRUCTION_SETS[-1]
    if limit not in _INSTRUCTION_SETS:
        raise ValueError(f"STNKIT_CPU must be one of {', '.join(_INSTRUCTION_SETS)}, got {limit!r}")
    supported = _INSTRUCTION_SETS.index(best) if best in _INSTRUCTION_SETS else 0
    return _INSTRUCTION_SETS[: min(supported, _INSTRUCTION_SETS.index(limit)) + 1]


def _load_cpu() -> tuple[str, ctypes.PyDLL]:
    for name in reversed(_usable_instruction_sets()):
        if path := _find(f"cpu_{name}"):
            torch.ops.load_library(path)
            return name, ctypes.PyDLL(str(path))
    raise ImportError(
        "stnkit's kernels are not built: run `pip install .` in the folder of its pyproject.toml"
    )


def _load_cuda() -> Exception | None:
    """Return what stands in the way of the CUDA kernels, if anything does."""
    if torch.version.cuda is None:
        return ImportError("this torch was built without CUDA")
    if (path := _find("cuda")) is None:
        return ImportError("stnkit was built without them")
    try:
        torch.ops.load_library(path)
    except OSError as error:
        return error
    return None


def _refuse_cuda(*_: Any) -> NoReturn:
    raise RuntimeError(
        f"A CUDA tensor needs stnkit's CUDA kernels, but {cuda_failure}. {HOW_TO_REBUILD}"
    ) from cuda_failure


instruction_set, cpu_library = _load_cpu()
cuda_failure = _load_cuda()

FILTERS, PADDINGS, SOURCES = (
    {name.replace("_", "-"): number for number, name in enumerate(names.split(", "))}
    for names in torch.ops.stnkit.option_names().split(";")
)


def kernel(name: str) -> Callable[..., int]:
    """The quickest way to call one of the kernels in csrc/binding/schemas.cpp."""
    # The operators built on a kernel see to its derivatives.
    fragment.impl(name, torch.library.fallthrough_kernel, "Autograd")
    if cuda_failure:
        fragment.impl(name, _refuse_cuda, "CUDA")
    handle = torch._C._dispatch_find_schema_or_throw(f"stnkit::{name}", "")
    return partial(torch._C._dispatch_call_boxed, handle)


def build_info() -> dict[str, str]:
    """What was built and loaded, for `stnkit info`."""
    if cuda_failure:
        cuda = f"none: {cuda_failure}"
    else:
        cuda = "for " + torch.ops.stnkit.cuda_architectures()
    return {"CPU kernels": instruction_set, "CUDA kernels": cuda}
