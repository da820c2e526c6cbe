"""The former place of `hpcrl.nn.onnx_graph.cpu_session`."""

from hpcrl.nn.onnx_graph import cpu_session

__all__ = ["cpu_session"]
