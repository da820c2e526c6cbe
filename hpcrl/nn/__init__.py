"""Optimisers, data-parallel training and ONNX export."""
