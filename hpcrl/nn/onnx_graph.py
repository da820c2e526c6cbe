"""ONNX models built straight from numpy weights, so that a rank that only plays needs no torch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import DTypeLike, NDArray
from onnx import helper, numpy_helper

Shape = Sequence[int | str]  # A name stands for a free dimension.


class Graph:
    """Builds an ONNX graph one operator at a time."""

    def __init__(self) -> None:
        self._inputs: list[onnx.ValueInfoProto] = []
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def input(self, name: str, shape: Shape, dtype: DTypeLike = np.float32) -> str:
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._inputs.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def add(
        self, operator: str, *operands: str | float | NDArray[Any], unused_outputs: int = 0, **attributes: Any
    ) -> str:
        """Append an ONNX operator, and return the name of its first result. Numbers become constants."""
        names = [operand if isinstance(operand, str) else self._constant(operand) for operand in operands]
        result = f"{operator}{len(self._nodes)}"
        unused = [f"{result}.{number}" for number in range(unused_outputs)]
        self._nodes.append(helper.make_node(operator, names, [result, *unused], **attributes))
        return result

    def layer(self, source: str, weight: NDArray[Any], bias: NDArray[Any], dilation: int = 1) -> str:
        """Append a dense layer, or a convolution that keeps the size, with weights in torch's layout."""
        if weight.ndim == 2:
            return self.add("Gemm", source, weight, bias, transB=1)
        pads = [dilation * (weight.shape[-1] // 2)] * 4
        return self.add("Conv", source, weight, bias, pads=pads, dilations=[dilation] * 2)

    def serialise(self, outputs: Mapping[str, tuple[str, Shape]]) -> bytes:
        """Return the model. `outputs` maps each public name to a float32 result and its shape."""
        renames = [helper.make_node("Identity", [result], [name]) for name, (result, _) in outputs.items()]
        declared = [
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
            for name, (_, shape) in outputs.items()
        ]
        graph = helper.make_graph([*self._nodes, *renames], "hpcrl", self._inputs, declared, self._constants)
        opset = helper.make_opsetid("", 17)
        model = helper.make_model(graph, opset_imports=[opset], ir_version=8, producer_name="hpcrl")
        return model.SerializeToString()

    def _constant(self, numbers: float | NDArray[Any]) -> str:
        array = np.array(numbers, np.float32) if isinstance(numbers, float) else numbers
        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(array, name))
        return name


def cpu_session(model: bytes, threads: int) -> onnxruntime.InferenceSession:
    """Return an onnxruntime session whose threads sleep when idle, since ranks share cores."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.log_severity_level = 3
    options.enable_mem_pattern = False  # It keeps a plan for each batch size, and ours vary.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
