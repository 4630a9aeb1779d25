"""Plants faults at a rule's site, and says which blockers they should cause."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

OTHER_OPERATOR = {
    "Tanh": ["Sigmoid", "Softsign"],
    "Erf": ["Tanh", "Sigmoid"],
    "Sqrt": ["Abs", "Exp"],
    "Reciprocal": ["Neg", "Exp"],
    "Sigmoid": ["Tanh"],
    "Softmax": ["LogSoftmax"],
    "ReduceMean": ["ReduceSum", "ReduceMax"],
    "Add": ["Sub", "Mul", "Max"],
    "Sub": ["Add", "Mul"],
    "Mul": ["Add", "Sub", "Max"],
    "Div": ["Add", "Mul", "Min"],
    "Pow": ["Add", "Max"],
}


class Planter:
    """`labels` name the site's nodes. Each fault changes the model and gives its (kind, node), or None if it cannot."""

    def __init__(self, model, labels, random, free=()):
        self.model, self.graph, self.random = model, model.graph, random
        self.site = [node for node in self.graph.node if node.name in labels]
        self.free = free
        self.made = {name for node in self.site for name in node.output}
        self.constants = {tensor.name: tensor for tensor in self.graph.initializer}
        self.constants |= {n.output[0]: n.attribute[0].t for n in self.graph.node if n.op_type == "Constant"}
        inferred = onnx.shape_inference.infer_shapes(model).graph
        self.types = {v.name: v.type.tensor_type.elem_type for v in (*inferred.value_info, *inferred.output)}

    def _number(self, node):
        """The position and data of the node's one-element float constant."""
        for index, name in enumerate(node.input):
            if name in self.constants and self.constants[name].data_type:
                data = numpy_helper.to_array(self.constants[name])
                if data.size == 1 and data.dtype.kind == "f":
                    return index, data
        return None, None

    def constant(self, node):
        index, data = self._number(node)
        if (
            data is None
            or not data.any()
            or any(np.isclose(data.item(), value, rtol=1e-3, atol=0) for value in self.free)
        ):
            return None
        factor = self.random.choice([0.7, 0.9, 1.1, 1.5])
        node.input[index] = f"{node.name} other"
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(data * factor, data.dtype), node.input[index]))
        return "constant", node.name

    def not_constant(self, node):
        index, data = self._number(node)
        if data is None:
            return None
        node.input[index] = f"{node.name} input"
        element = helper.np_dtype_to_tensor_dtype(data.dtype)
        self.graph.input.append(helper.make_tensor_value_info(node.input[index], element, data.shape))
        return "not_constant", node.name

    def operator(self, node):
        if node.op_type not in OTHER_OPERATOR:
            return None
        node.op_type = self.random.choice(OTHER_OPERATOR[node.op_type])
        return "operator", node.name

    def escapes(self, node):
        if node is self.site[-1]:
            return None
        self.graph.node.append(helper.make_node("Neg", node.output[:1], [f"{node.name} spied"], f"{node.name} spy"))
        self.graph.output.append(helper.make_empty_tensor_value_info(f"{node.name} spied"))
        return "escapes", node.name

    def interposed(self, node):
        inner = [index for index, name in enumerate(node.input) if name in self.made]
        if not inner:
            return None
        index, name = self.random.choice(inner), f"{node.name} extra"
        element = self.types.get(node.input[index])
        # A Cast of attention's scores or probabilities is one of its spellings, and so no fault.
        is_attention = any(other.op_type == "Softmax" for other in self.site)
        harmless = is_attention and (node.op_type == "Softmax" or node is self.site[-1])
        settings = {"to": element} if element and not harmless and self.random.random() < 0.5 else {}
        extra = helper.make_node("Cast" if settings else "Identity", [node.input[index]], [name], name, **settings)
        self.graph.node.append(extra)
        node.input[index] = name
        return "interposed", name

    def plant(self, count, among):
        """Faults of random kinds at different nodes among those named."""
        nodes = [node for node in self.site if node.name in among]
        self.random.shuffle(nodes)
        faults = set()
        for node in nodes[:count]:
            kinds = [self.constant, self.not_constant, self.operator, self.escapes, self.interposed]
            self.random.shuffle(kinds)
            faults |= {next(filter(None, (kind(node) for kind in kinds)), None)} - {None}
        return faults
