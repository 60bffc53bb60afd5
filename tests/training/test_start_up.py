import io
import subprocess
import sys
import tomllib
from pathlib import Path

import torch

ROOT = Path(__file__).parents[2]


def run_and_list_modules(script):
    listing = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); "
    *output, modules = subprocess.check_output(
        [sys.executable, "-c", listing + script], text=True
    ).splitlines()
    return "\n".join(output), set(modules.split())


def test_the_console_scripts_help_does_not_load_torch():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    module, function = project["project"]["scripts"]["stnkit"].split(":")
    copies = project["tool"]["scikit-build"]["wheel"]["force-include"]
    (source,) = (str(ROOT / name) for name, copy in copies.items() if copy == f"{module}.py")
    script = f"import runpy; runpy.run_path({source!r})[{function!r}](['--help'])"
    output, modules = run_and_list_modules(script)
    assert "evaluate" in output
    assert "torch" not in modules


def test_the_library_predict_and_help_load_only_what_they_need():
    output, modules = run_and_list_modules(
        "import stnkit; print(*sys.modules);"
        "import stnkit.inference.predict, stnkit.inference.classification, stnkit.cli;"
        "stnkit.cli.main(['predict', '--help']); stnkit.cli.main(['train', '--help'])"
    )
    library = set(output.splitlines()[0].split())
    assert {"torch", "stnkit._ops.library"} <= library
    assert not {"lightning", "hydra", "omegaconf", "torchvision", "torch._dynamo"} & library
    assert "warped: true" in output
    assert "max_steps: 1000" in output
    assert not {"lightning", "torchvision"} & modules


def test_info_names_the_versions(cli, capsys):
    cli("info")
    assert torch.__version__.partition("+")[0] in capsys.readouterr().out


def test_a_name_outside_the_locale_is_printed(cli, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    cli("train", "data.root=données", "--cfg", "job")
    assert rb"root: donn\xe9es" in sys.stdout.buffer.getvalue()
