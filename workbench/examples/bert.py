"""Loads a small BERT as PyTorch's TorchScript exporter wrote it."""

from __future__ import annotations

from importlib.resources import files

from onnx import ModelProto


def tiny_bert() -> ModelProto:
    """An encoder of two layers at opset 10, with random weights. No optimizer has touched it."""
    return ModelProto.FromString(files("workbench.examples").joinpath("bert.onnx").read_bytes())
