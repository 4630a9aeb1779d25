"""Builds a small transformer in the style of GPT-2, with no GELU, LayerNorm or attention fused yet."""

from __future__ import annotations

import math

from onnx import ModelProto, TensorProto
from onnx.helper import make_tensor_value_info

from workbench.examples.exporter import Exporter

_VOCABULARY, _POSITIONS, _WIDTH, _HEADS = 128, 512, 32, 4


def tiny_gpt(layers: int = 2) -> ModelProto:
    """A decoder at opset 14, from `input_ids` and `attention_mask` to `logits` and a `score` for each sequence.

    Batch and sequence are dynamic; a sequence has at most 512 tokens, with ids below 128.
    """
    g = Exporter("tiny_gpt", opset=14)
    with g.scope("embed"):
        positions = g("Range", 0, g("Gather", g("Shape", "input_ids"), 1), 1)
        tokens = g("Gather", g.weight("tokens", _VOCABULARY, _WIDTH, spread=1), "input_ids")
        x = g("Add", tokens, g("Gather", g.weight("positions", _POSITIONS, _WIDTH), positions))
    with g.scope("mask"):
        future = g("Greater", positions, g("Unsqueeze", positions, [1]))
        causal = g("Where", future, -10000.0, 0.0)
    for layer in range(layers):
        with g.scope(f"h.{layer}"):
            x = g("Add", x, _attention(g, _layer_norm(g, "ln_1", x), causal))
            x = g("Sum", x, _mlp(g, _layer_norm(g, "ln_2", x)))
    x = _layer_norm(g, "ln_f", x)
    with g.scope("lm_head"):
        g("MatMul", x, g.weight("weight", _WIDTH, _VOCABULARY), output="logits")
    with g.scope("score"):
        last = g("Slice", g("Tanh", x), [-1], [_POSITIONS], [1])
        pooled = g("Squeeze", g("MatMul", last, g.weight("weight", _WIDTH, 1)), [2])
        g("Unsqueeze", g("Sigmoid", pooled), [-1], output="score")
    return g.model(
        [
            make_tensor_value_info(name, TensorProto.INT64, ["batch", "sequence"])
            for name in ("input_ids", "attention_mask")
        ],
        [
            make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", "sequence", _VOCABULARY]),
            make_tensor_value_info("score", TensorProto.FLOAT, ["batch", 1, 1]),
        ],
    )


def _linear(g: Exporter, name: str, x: str, reads: int, writes: int) -> str:
    with g.scope(name):
        product = g("MatMul", x, g.weight("weight", reads, writes, spread=reads**-0.5))
        return g("Add", product, g.weight("bias", writes))


def _layer_norm(g: Exporter, name: str, x: str) -> str:
    with g.scope(name):
        centred = g("Sub", x, g("ReduceMean", x, axes=[-1]))
        variance = g("ReduceMean", g("Pow", centred, 2.0), axes=[-1])
        normed = g("Div", centred, g("Sqrt", g("Add", variance, 1e-5)))
        return g("Add", g("Mul", normed, g.weight("weight", _WIDTH, mean=1)), g.weight("bias", _WIDTH))


def _mlp(g: Exporter, x: str) -> str:
    with g.scope("mlp"):
        x = _linear(g, "fc", x, _WIDTH, 4 * _WIDTH)
        with g.scope("act"):
            half = g("Mul", x, 0.5)
            inner = g("Add", x, g("Mul", g("Pow", x, 3.0), 0.044715))
            x = g("Mul", half, g("Add", g("Tanh", g("Mul", inner, math.sqrt(2 / math.pi))), 1.0))
        return _linear(g, "proj", x, 4 * _WIDTH, _WIDTH)


def _attention(g: Exporter, x: str, causal: str) -> str:
    size = _WIDTH // _HEADS

    def heads(name: str, perm: list[int]) -> str:
        return g("Transpose", g("Reshape", _linear(g, name, x, _WIDTH, _WIDTH), [0, 0, _HEADS, size]), perm=perm)

    with g.scope("attn"):
        q, kt, v = heads("q", [0, 2, 1, 3]), heads("k", [0, 2, 3, 1]), heads("v", [0, 2, 1, 3])
        # Each layer works out the same mask again, as traced code does.
        present = g("Unsqueeze", g("Cast", "attention_mask", to=TensorProto.FLOAT), [1, 2])
        mask = g("Add", g("Mul", g("Sub", 1.0, present), -10000.0), causal)
        scores = g("Add", g("Div", g("MatMul", q, kt), math.sqrt(size)), mask)
        mixed = g("Transpose", g("MatMul", g("Softmax", scores, axis=-1), v), perm=[0, 2, 1, 3])
        return _linear(g, "proj", g("Reshape", mixed, [0, 0, _WIDTH]), _WIDTH, _WIDTH)
