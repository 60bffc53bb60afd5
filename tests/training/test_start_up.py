import subprocess
import sys

import pytest
import torch


def run_and_list_modules(script):
    listing = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); "
    *output, modules = subprocess.check_output(
        [sys.executable, "-c", listing + script], text=True
    ).splitlines()
    return "\n".join(output), set(modules.split())


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [([], "evaluate"), (["train"], "data: "), (["evaluate"], "trusted"), (["predict"], "warped")],
)
def test_help_does_not_load_torch(arguments, expected):
    script = f"from stnkit_cli import main; main({[*arguments, '--help']})"
    output, modules = run_and_list_modules(script)
    assert expected in output
    assert "torch" not in modules


def test_the_library_and_predict_load_only_what_they_need():
    output, modules = run_and_list_modules(
        "import stnkit; print(*sys.modules); import stnkit.inference.predict;"
        "import stnkit.inference.classification"
    )
    library = set(output.split())
    assert {"torch", "stnkit._ops.library"} <= library
    assert not {"lightning", "hydra", "omegaconf", "torchvision", "torch._dynamo"} & library
    assert not {"lightning", "torchvision"} & modules


def test_info_names_the_versions(cli, capsys):
    cli("info")
    assert torch.__version__.partition("+")[0] in capsys.readouterr().out
