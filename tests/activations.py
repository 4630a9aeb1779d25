"""Holds what is inferred about a model against the values that onnxruntime computes."""

import onnx

from tests import oracle
from workbench.graph.data import sizes
from workbench.graph.io.load import load


def wrong_facts(model, feed):
    """The values whose inferred type, sizes or elements are not those that onnxruntime gives."""
    main = load(model).main
    values = [value for node in main.ordered() for value in node.results if value.element or value.shape]
    opened = onnx.ModelProto.FromString(model.SerializeToString())
    del opened.graph.output[:]
    opened.graph.output.extend(onnx.ValueInfoProto(name=value.name) for value in values)
    results = dict(zip(values, oracle.run(opened, feed))) if values else {}
    results = {value: feed[value.name] for value in main.inputs if value.element and value.name in feed} | results
    symbols = {}

    def agree(inferred, real):
        for size, number in zip(inferred, real):
            if size is not None and sizes.symbols(size) == {str(size)}:
                symbols.setdefault(str(size), number)
        known = [(size, n) for size, n in zip(inferred, real) if size is not None]
        return len(inferred) == len(real) and all(sizes.evaluate(size, symbols.__getitem__) == n for size, n in known)

    return [
        value
        for value, data in results.items()
        if (value.element and value.dtype != data.dtype and value.dtype.kind in "fiub")
        or (value.shape is not None and not agree(value.shape, data.shape))
        or (value.fact.content is not None and not agree(value.fact.content, data.ravel().tolist()))
    ]
