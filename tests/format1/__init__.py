"""A tiny run of each application as its first release wrote it, with what its exported model gave.

These files stand for users' runs, so they are never made again. To add an application's:

    python -m tests.format1 APP [key=value ...]
"""

import math
import pkgutil
from pathlib import Path

import numpy as np
import onnx

from hpcrl.nn.onnx_graph import cpu_session
from hpcrl.runtime import catalogue

RUNS = Path(__file__).parent
OUTPUTS = "onnx-outputs.json"
BATCH = 2
FREE_SIZE = 6  # Of any free dimension but the batch, such as a board's side.


def export(app, run, out):
    """Run the `export` command in this process, which has torch already."""
    command = next(command for command in catalogue.find(app).commands if command.name == "export")
    pkgutil.resolve_name(command.run)(str(run), str(out), {})


def exported_outputs(app, run, scratch, batch):
    path = scratch / "model.onnx"
    if not path.exists():
        export(app, run, path)
    return outputs(path, batch)


def outputs(path, batch):
    """Return what onnxruntime makes of fixed inputs. A larger batch starts with the rows of a smaller."""
    model = onnx.load(path)
    onnx.checker.check_model(model)
    session = cpu_session(model.SerializeToString(), 1)
    types = {item.name: item.type.tensor_type.elem_type for item in model.graph.input}
    inputs = {}
    for item in session.get_inputs():
        shape = [batch, *(size if isinstance(size, int) else FREE_SIZE for size in item.shape[1:])]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(types[item.name])
        wave = np.sin(np.arange(math.prod(shape)) ** 1.5).reshape(shape)
        inputs[item.name] = (abs(wave) * 255 if dtype == np.uint8 else wave * 0.99).astype(dtype)
        if item.name == "action_mask":
            inputs[item.name][:] = True
    names = [item.name for item in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))
