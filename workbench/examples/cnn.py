"""Builds a small convolutional network whose padding and batch normalisation are still separate nodes."""

from __future__ import annotations

from onnx import ModelProto, TensorProto
from onnx.helper import make_tensor_value_info

from workbench.examples.exporter import Exporter


def tiny_cnn() -> ModelProto:
    """A classifier at opset 13, from an `image` of [batch, 3, 32, 32] to the `logits` of ten classes."""
    g = Exporter("tiny_cnn", opset=13)
    x = "image"
    for block, (reads, writes) in enumerate([(3, 8), (8, 16)]):
        with g.scope(f"block.{block}"):
            x = g("Pad", x, [0, 0, 1, 1, 0, 0, 1, 1])
            x = g("Conv", x, g.weight("weight", writes, reads, 3, 3), strides=[2, 2])
            means = {"scale": 1, "bias": 0, "mean": 0, "variance": 1}
            x = g("BatchNormalization", x, *(g.weight(name, writes, mean=mean) for name, mean in means.items()))
            x = g("Mul", x, g("HardSigmoid", x, alpha=1 / 6, beta=0.5))
    with g.scope("head"):
        x = g("MatMul", g("Flatten", g("GlobalAveragePool", x)), g.weight("weight", 16, 10))
        g("Add", x, g.weight("bias", 10), output="logits")
    return g.model(
        [make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 3, 32, 32])],
        [make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", 10])],
    )
