"""What every `export` command ends with."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from hpcrl.envs.actions import CHOICE, SWITCH, ActionLayout
from hpcrl.runtime.comm import launcher
from hpcrl.runtime.errors import say
from hpcrl.runtime.store.files import output_path, write_output

if TYPE_CHECKING:
    import onnx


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
    from onnx import helper

    proto, unmasked = _with_mask_input(model, output, shape)
    proto.graph.node.append(helper.make_node("Where", ["action_mask", unmasked, "lowest"], [output]))
    return proto.SerializeToString()


def with_layout_mask(model: bytes, output: str, layout: ActionLayout) -> bytes:
    """Return an ONNX model with a further input `action_mask` [batch, layout.mask_size], of booleans.

    Its `output` [batch, layout.outputs] is then as `ActionLayout.masked` makes it, but stays finite.
    """
    from onnx import helper, numpy_helper

    always = layout.mask_size  # A column of true, which is added to the mask.
    may_be_high, may_be_low = np.full((2, layout.outputs), always)  # Each output's entry in the mask.
    for kind, first, size, place in layout.components.tolist():
        if kind == CHOICE:
            may_be_high[first : first + size] = range(place, place + size)
        elif kind == SWITCH:
            may_be_low[first], may_be_high[first] = place, place + 1
    constants = {
        "mask_padding": np.array([0, 0, 0, 1]),
        "true": np.array(True),
        "high_entries": may_be_high,
        "low_entries": may_be_low,
        "highest": np.array(np.finfo(np.float32).max),
    }
    proto, unmasked = _with_mask_input(model, output, (layout.mask_size,))
    proto.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in constants.items())
    nodes = [
        helper.make_node("Pad", ["action_mask", "mask_padding", "true"], ["entries"]),
        helper.make_node("Gather", ["entries", "high_entries"], ["may_be_high"], axis=1),
        helper.make_node("Gather", ["entries", "low_entries"], ["may_be_low"], axis=1),
        helper.make_node("Where", ["may_be_high", unmasked, "lowest"], ["lowered"]),
        helper.make_node("Where", ["may_be_low", "lowered", "highest"], [output]),
    ]
    proto.graph.node.extend(nodes)
    return proto.SerializeToString()


def _with_mask_input(model: bytes, output: str, shape: tuple[int, ...]) -> tuple["onnx.ModelProto", str]:
    """Return the model with the input `action_mask` and the constant `lowest`, and `output`'s new name."""
    import onnx
    from onnx import helper, numpy_helper

    proto = onnx.load_from_string(model)
    graph, unmasked = proto.graph, f"unmasked_{output}"
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [unmasked if name == output else name for name in names]
    graph.input.append(helper.make_tensor_value_info("action_mask", onnx.TensorProto.BOOL, ["batch", *shape]))
    graph.initializer.append(numpy_helper.from_array(np.array(np.finfo(np.float32).min), "lowest"))
    return proto, unmasked
