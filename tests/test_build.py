"""How the build chooses its CUDA compiler and architectures, with stand-ins for the driver."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

_TOOLKIT = Path(__file__).parents[1] / "csrc/cuda/toolkit.cmake"
_CMAKE = shutil.which("cmake", path=os.pathsep.join([sys.prefix + "/bin", os.environ["PATH"]]))
pytestmark = pytest.mark.skipif(not _CMAKE, reason="needs CMake")
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")


def _script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def _configure(folder, *, cuda="AUTO", driver=None, nvcc=True, **environment):
    """Whether it passed, and what it said. `driver` is its CUDA version, given two GPUs."""
    (folder / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.24)\nproject(test NONE)\ninclude({_TOOLKIT})\n"
        'message("chose [${CMAKE_CUDA_ARCHITECTURES}] with ${CMAKE_CUDA_COMPILER}")\n'
    )
    answer = f'[ -n "$1" ] && printf "8.6\\n9.0\\n" || echo "| CUDA Version: {driver} |"'
    _script(folder / "bin/nvidia-smi", answer if driver else "exit 9")
    _script(folder / "python", f'echo "{folder}/nvidia"')
    path = [str(folder / "bin"), *os.environ["PATH"].split(os.pathsep)]
    options = [f"-DSTNKIT_CUDA={cuda}", f"-DPython_EXECUTABLE={folder}/python"]
    if not nvcc:
        options.append("-DCMAKE_CUDA_COMPILER=NOTFOUND")
    result = subprocess.run(
        [_CMAKE, "-S", folder, "-B", folder / "build", *options],
        env={"PATH": os.pathsep.join(path), **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    return result.returncode == 0, " ".join(result.stdout.split())


def test_neither_gpu_nor_nvcc_gives_a_cpu_build(tmp_path):
    passed, said = _configure(tmp_path, nvcc=False)
    assert passed and "CPU kernels only" in said


@pytest.mark.parametrize(
    "wish", [{"cuda": "ON"}, {"driver": "99.0"}, {"TORCH_CUDA_ARCH_LIST": "9.0"}], ids=str
)
def test_wanted_kernels_with_no_compiler_stop_the_build(tmp_path, wish):
    passed, said = _configure(tmp_path, nvcc=False, **wish)
    assert not passed and "need nvcc" in said


def test_a_malformed_architecture_is_named(tmp_path):
    _script(tmp_path / "nvidia/cu13/bin/nvcc", "exit 1")
    passed, said = _configure(tmp_path, nvcc=False, TORCH_CUDA_ARCH_LIST="Hopper")
    assert not passed and "got 'Hopper'" in said


@needs_nvcc
def test_a_toolkit_with_no_gpu_builds_ptx_for_the_oldest_architecture(tmp_path):
    passed, said = _configure(tmp_path)
    assert passed and "chose [75-virtual]" in said


@needs_nvcc
def test_a_gpu_with_no_toolkit_takes_the_packaged_compiler(tmp_path):
    (tmp_path / "nvidia").mkdir()
    (tmp_path / "nvidia/cu13").symlink_to(Path(shutil.which("nvcc")).resolve().parents[1])
    passed, said = _configure(tmp_path, nvcc=False, driver="99.0")
    assert passed and f"chose [86-real;90-real] with {tmp_path}/nvidia/cu13/bin/nvcc" in said


@needs_nvcc
def test_a_toolkit_newer_than_the_driver_is_refused_unless_architectures_are_named(tmp_path):
    passed, said = _configure(tmp_path, driver="11.8")
    assert not passed and "newer than the driver supports (CUDA 11)" in said
    # In the same folder, CMake need not try the compiler again.
    passed, said = _configure(tmp_path, driver="11.8", TORCH_CUDA_ARCH_LIST="8.0;9.0+PTX")
    assert passed and "chose [80-real;90]" in said
