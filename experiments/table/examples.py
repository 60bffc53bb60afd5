"""What the trained transformers read, on the first validation examples of each kind of data."""

from collections.abc import Sequence
from pathlib import Path

import torch
from matplotlib.figure import Figure

from stnkit.nn import find_views
from stnkit.training.pictures import region_picture
from table.cells import Run
from table.training import Training, state_path

_EXAMPLES = 5


@torch.no_grad()
def show_examples(runs: Sequence[Run], folder: Path) -> None:
    strips = []
    for run in runs:
        if state_path(folder, run).exists():
            training = Training(run, folder, torch.device("cpu"))
            training.task.load_state_dict(training.state["best_weights"])
            images, _ = next(iter(training.data.val_dataloader()))
            for view in find_views(training.task.model.eval(), images[:_EXAMPLES]):
                label = f"{run.column}\n{run.row}\n{view.name.partition('/')[2]}".strip()
                strips.append((label, region_picture(view, _EXAMPLES)))
    if not strips:
        return
    figure = Figure(figsize=(10, 0.92 * len(strips)), layout="constrained")
    panels = figure.subplots(len(strips), squeeze=False)[:, 0]
    for panel, (label, strip) in zip(panels, strips, strict=True):
        panel.imshow(strip.permute(1, 2, 0))
        panel.set(xticks=[], yticks=[], frame_on=False)
        panel.set_ylabel(label, rotation=0, ha="right", va="center", fontsize="small")
    figure.savefig(folder / "examples.png", dpi=90, bbox_inches="tight")
