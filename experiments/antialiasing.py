"""What does `antialias=True` buy, and what does it cost?

    python experiments/antialiasing.py
    python experiments/antialiasing.py 'parts=[quality]' quality.side=96

Writes antialiasing.json, antialiasing.md and pictures to `output_dir`. The timings and the training
are sized for a GPU.
"""

import json
from pathlib import Path
from typing import Any

from aliasing import crops, quality, recovery, timings
from omegaconf import DictConfig, OmegaConf
from speed import machine
from speed.tables import markdown_table

from stnkit.cli.hydra_main import hydra_main

_PARTS = {
    "quality": quality.measure,
    "recovery": recovery.measure,
    "crops": crops.measure,
    "speed": timings.race,
    "variants": timings.variants,
    "worst_cases": timings.worst_cases,
}


def _cell(value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:.0f}" if value >= 100 else f"{value:.2f}"


@hydra_main("configs", "antialiasing")
def main(settings: DictConfig) -> None:
    config: Any = OmegaConf.to_container(settings, resolve=True)
    if unknown := set(config["parts"]) - set(_PARTS):
        raise ValueError(f"parts must be among {', '.join(_PARTS)}, got {sorted(unknown)}")
    device = machine.choose_device(config["device"])
    folder = Path(config["output_dir"])
    folder.mkdir(parents=True, exist_ok=True)
    about = machine.describe(device)
    record: dict[str, Any] = {"machine": about}
    text = (
        "# Antialiasing\n\n" + ", ".join(f"{key} {value}" for key, value in about.items()) + ".\n"
    )
    for name in config["parts"]:
        record[name] = rows = _PARTS[name](config[name], device, folder)
        table = markdown_table([{key: _cell(value) for key, value in row.items()} for row in rows])
        print(section := f"\n## {name}\n\n{table}\n")
        text += section
        (folder / "antialiasing.md").write_text(text, encoding="utf-8")
        (folder / "antialiasing.json").write_text(json.dumps(record), encoding="utf-8")


if __name__ == "__main__":
    main()
