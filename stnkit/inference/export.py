"""`stnkit export`: a checkpoint's model as one ONNX file."""

import json
import logging
from importlib.util import find_spec
from pathlib import Path

import torch

from stnkit.training.checkpoints import read_checkpoint
from stnkit.training.config import Config
from stnkit.training.errors import RunError
from stnkit.training.files import replacing


def export(options: Config) -> None:
    """Run `stnkit export` with the keys of `configs/export.yaml`."""
    if find_spec("onnxscript") is None:
        raise RunError("export needs `pip install 'stnkit[onnx]'`")
    target = Path(options["output"]).expanduser()
    if target.exists():
        raise RunError(f"output {target} already exists. Choose another")
    checkpoint = read_checkpoint(options["checkpoint"])
    record = checkpoint.record
    model = checkpoint.model(options["trusted"])
    for talker in ("torch.onnx", "onnx_ir", "onnxscript"):
        logging.getLogger(talker).setLevel(logging.ERROR)
    try:
        program = torch.onnx.export(
            model,
            (torch.zeros(2, *record.input_shape),),
            input_names=["images"],
            output_names=["warped" if record.classes is None else "logits"],
            dynamic_shapes=({0: "batch"},),
            dynamo=True,
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        raise RunError(f"this model has no ONNX form: {cause}") from error
    assert program is not None
    if record.classes is not None:
        program.model.metadata_props["classes"] = json.dumps(record.classes)
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with the paths of this machine.
    with replacing(target) as file:
        file.write(program.model_proto.SerializeToString())
    print(f"wrote {target}")
