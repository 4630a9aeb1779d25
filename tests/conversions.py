"""Converts models with onnxruntime's own tools, as users do, and plants faults in them."""

import copy
import itertools
import tempfile
from functools import partial
from pathlib import Path

import onnx
from onnx import numpy_helper
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.transformers.float16 import DEFAULT_OP_BLOCK_LIST, convert_float_to_float16

WEIGHTED = ("Conv", "Gemm", "MatMul")


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, feed):
        self.feeds = iter([feed])

    def get_next(self):
        return next(self.feeds, None)


def half(model, feed=None, **options):
    return convert_float_to_float16(copy.deepcopy(model), **options)


def _quantised(quantise, model, *arguments, **options):
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "source.onnx"), Path(folder, "result.onnx")
        onnx.save(model, source)
        quantise(source, result, *arguments, **options)
        return onnx.load(result)


def dynamic(model, feed=None, **options):
    return _quantised(quantization.quantize_dynamic, model, weight_type=QuantType.QUInt8, **options)


def static(model, feed, **options):
    return _quantised(quantization.quantize_static, model, Calibration(feed), **options)


#: Quantising a mask is a fault of its own, so the static forms leave those alone. Without `reduce_range`, the
#: products of uint8 and int8 saturate on some processors.
_PRODUCTS = {"op_types_to_quantize": [*WEIGHTED, "Relu"], "reduce_range": True}
_OPERATORS = {"quant_format": QuantFormat.QOperator, "activation_type": QuantType.QUInt8}
CONVERTERS = {
    "float16": half,
    "float16 with blocks": partial(
        half, keep_io_types=True, op_block_list=[*DEFAULT_OP_BLOCK_LIST, "Softmax", "Relu", "Pow", "ReduceMean"]
    ),
    "dynamic": dynamic,
    "QDQ per channel": partial(static, per_channel=True, **_PRODUCTS),
    "QOperator": partial(static, **_OPERATORS, **_PRODUCTS),
}


def weighted_nodes(model):
    """Yield each product whose second operand is a weight of its own, with that weight."""
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    weights |= {n.output[0]: weights.get(n.input[0]) for n in model.graph.node if n.op_type == "Transpose"}
    reads = [name for node in model.graph.node for name in node.input]
    for node in model.graph.node:
        if node.op_type in WEIGHTED and (weight := weights.get(node.input[1])) and reads.count(weight.name) == 1:
            yield node, weight


def change(tensor, function):
    data = numpy_helper.to_array(tensor)
    tensor.CopyFrom(numpy_helper.from_array(function(data).astype(data.dtype), tensor.name))


def anonymous(model):
    """Return a copy without bodies in which nodes and inner values are numbered, and the old name of each node."""
    model, numbers = copy.deepcopy(model), itertools.count()
    graph, old_names = model.graph, {}
    names = {"": ""} | {info.name: info.name for info in (*graph.input, *graph.output)}

    def renamed(name):
        return names.setdefault(name, f"v{next(numbers)}")

    for item in (*graph.initializer, *graph.value_info):
        item.name = renamed(item.name)
    for index, node in enumerate(graph.node):
        node.input[:], node.output[:] = list(map(renamed, node.input)), list(map(renamed, node.output))
        old_names[f"n{index}"], node.name = node.name, f"n{index}"
    return model, old_names
