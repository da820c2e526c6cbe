"""What every `export` command ends with."""

from collections.abc import Callable

import numpy as np

from hpcrl.runtime.comm import launcher
from hpcrl.runtime.errors import say
from hpcrl.runtime.store.files import output_path, write_output


def write_onnx(out: str, to_onnx: Callable[[], bytes], description: str) -> None:
    """Check the path on every rank. The first builds the model, writes it and describes it."""
    path = output_path(out, ".onnx")
    if launcher.rank() == 0:
        write_output(path, to_onnx())
        say(f"Wrote {path}: {description}")


MASK_NOTE = " It also needs the input action_mask, which is true for the actions that are allowed."


def with_action_mask(model: bytes, output: str, shape: tuple[int, ...]) -> bytes:
    """Return an ONNX model with a further input `action_mask` [batch, *shape], of booleans.

    Where that is false, `output` becomes the lowest float32.
    """
    import onnx
    from onnx import helper, numpy_helper

    proto = onnx.load_from_string(model)
    graph, unmasked = proto.graph, f"unmasked_{output}"
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [unmasked if name == output else name for name in names]
    graph.node.append(helper.make_node("Where", ["action_mask", unmasked, "lowest"], [output]))
    graph.input.append(helper.make_tensor_value_info("action_mask", onnx.TensorProto.BOOL, ["batch", *shape]))
    graph.initializer.append(numpy_helper.from_array(np.array(np.finfo(np.float32).min), "lowest"))
    return proto.SerializeToString()
