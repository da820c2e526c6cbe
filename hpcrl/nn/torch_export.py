"""A torch network as an ONNX model."""

import io
import warnings
from collections.abc import Mapping, Sequence

import onnx
import torch


def to_onnx(network: torch.nn.Module, inputs: Mapping[str, torch.Tensor], outputs: Sequence[str]) -> bytes:
    """Return the model, traced on the example `inputs`. Every first dimension is a free batch size."""
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # The newer exporter needs one more package.
        torch.onnx.export(
            network,
            tuple(inputs.values()),
            buffer,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes={name: {0: "batch"} for name in (*inputs, *outputs)},
            opset_version=17,
            dynamo=False,
        )
    model = onnx.load_from_string(buffer.getvalue())
    used = {value.name for value in model.graph.input}
    for name, example in inputs.items():  # The exporter drops an input that the network ignores.
        if name not in used:
            kind = onnx.helper.np_dtype_to_tensor_dtype(example.numpy().dtype)
            shape = ["batch", *example.shape[1:]]
            model.graph.input.append(onnx.helper.make_tensor_value_info(name, kind, shape))
    return model.SerializeToString()
