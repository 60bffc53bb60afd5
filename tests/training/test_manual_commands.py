"""The manual's training commands and config files name groups and keys that exist."""

import re
import shlex
from pathlib import Path

import pytest
import yaml

_ROOT = Path(__file__).parents[2]
_MANUAL = "\n".join(
    page.read_text(encoding="utf-8").replace("\\\n", "")
    for page in [_ROOT / "README.md", *sorted(_ROOT.glob("docs/*.md"))]
)
_COMMANDS = sorted({c.strip() for c in re.findall(r"stnkit train ([^`#|\n]*=[^`#|\n]*)", _MANUAL)})
_FILES = {
    **dict(re.findall(r"`(my_configs/experiment/\S+)`.*?```yaml\n(.*?)```", _MANUAL, re.DOTALL)),
    **{path: text for text, path in re.findall(r"`([^`]+)` as `(my_configs/\S+)`", _MANUAL)},
}


# Hydra prints the config of no sweep, and `...` stands for the reader's own keys.
@pytest.mark.parametrize("command", [c for c in _COMMANDS if not re.search(r"^-m |\.\.\.", c)])
def test_a_command_composes(cli, capsys, tmp_path, command):
    for name, text in _FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    cli("train", *shlex.split(command), "--cfg", "job")
    assert yaml.safe_load(capsys.readouterr().out)["model"]["_target_"].startswith("stnkit.")
