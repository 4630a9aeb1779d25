"""Small graphs for testing passes, and the two things to ask of a pass: it fires soundly, or it says why not.

A graph is ONNX text with three short cuts. An operand may be a literal: `0.5` has the type of the first input, `2` and
`[0, 1]` are int64. An input whose name starts with a capital is a stored weight. Outputs need no types.
"""

import json
import re

import numpy as np
import pytest
from onnx import helper, numpy_helper

import workbench as wb
from tests import oracle

_OPERANDS = re.compile(r"(?<=[\w>])\(([^()]*)\)(?! *=>)")
_LITERAL = re.compile(r"\[\[.*?\]\]+|\[.*?\]|(?<![\w.])-?(?:inf\b|\d[\d.e+-]*)|\btrue\b|\bfalse\b")


def graph(text, opset=20):
    """The model, and feeds for it at two sizes of each dynamic axis."""
    literals = []

    def stored(match):
        literals.append(match[0])
        return f"k{len(literals) - 1}"

    header = f'<ir_version: 10, opset_import: ["": {opset}]> g '
    model = oracle.parse(header + _OPERANDS.sub(lambda call: f"({_LITERAL.sub(stored, call[1])})", text))
    main, numbers = model.graph, np.random.default_rng(0)
    first = _dtype(main.input[0]) if main.input else np.dtype(np.float32)
    for index, literal in enumerate(literals):
        data = np.array(_value(literal))
        data = data.astype(first if first.kind == "f" else np.float32) if data.dtype.kind == "f" else data
        main.initializer.append(numpy_helper.from_array(data, f"k{index}"))
    for info in [info for info in main.input if info.name[0].isupper()]:
        main.initializer.append(numpy_helper.from_array(abs(_sample(info, numbers, 0)) + 0.25, info.name))
        main.input.remove(info)
    feeds = [{info.name: _sample(info, numbers, turn) for info in main.input} for turn in range(2)]
    for info, result in zip(main.output, oracle.run(model, feeds[0])):
        if not info.HasField("type"):
            element = helper.np_dtype_to_tensor_dtype(result.dtype)
            info.type.CopyFrom(helper.make_tensor_type_proto(element, [None] * result.ndim))
    return model, feeds


def _value(literal):
    return json.loads(literal.replace("inf", "Infinity"))


def _dtype(info):
    return helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type)


def _sample(info, numbers, turn):
    tensor, dtype = info.type.tensor_type, _dtype(info)
    named = {"N": 2, "M": 3, "S": 5}
    shape = [
        dim.dim_value if dim.HasField("dim_value") else named.get(dim.dim_param, 2) + turn for dim in tensor.shape.dim
    ]
    data = numbers.normal(size=shape if tensor.HasField("shape") else [2, 1, 3])
    if dtype.kind == "b":
        return np.asarray(data > 0 if shape else turn == 0)
    return np.asarray(data if dtype.kind == "f" else np.minimum(abs(data), 1), dtype)


def formula(model):
    """The outputs as nested operators, with `c` for any constant."""
    makers = {name: node for node in model.graph.node for name in node.output}
    constants = {t.name for t in model.graph.initializer} - {info.name for info in model.graph.input}

    def spelled(name):
        node = makers.get(name)
        if name in constants or (node and node.op_type == "Constant"):
            return "c"
        return f"{node.op_type}({', '.join(map(spelled, node.input))})" if node else name or "_"

    return "; ".join(spelled(info.name) for info in model.graph.output)


def optimised(passes, text, opset=20, **options):
    """The result of a run, in which every step passed its check and which gives the same numbers."""
    model, feeds = graph(text, opset)
    with wb.Session(model, passes and passes.split(), feeds=feeds, **options) as session:
        session.run(progress=False)
        assert [step.check.reason for step in session.history if not step.applied] == []
        assert [step for step in session.history if step.proposal.exact and step.check.error] == []
        result = session.model
    oracle.assert_stands_in(model, result, feeds, 1e-2 if "float16" in text else 1e-4)
    return result


def fires(passes, text, expected, opset=20, **options):
    found = formula(optimised(passes, text, opset, **options))
    assert found == expected, found


def holds_back(name, text, kind, opset=20, **options):
    """The pass proposes nothing, and a blocker of this kind says why. With no kind it is not even a near miss."""
    model, _ = graph(text, opset)
    with wb.Session(model, [name], check="off", **options) as session:
        assert session.proposals() == []
        asked = (session.explain(name, at=node.output[0]) for node in model.graph.node)
        sites = [site for explanation in asked for site in explanation.sites if kind or site.finding.near]
    kinds = {blocker.kind for site in sites for blocker in site.blockers}
    assert kind in kinds if kind else not kinds, kinds


def table_tests(firing, near_misses):
    """A family's two tests. Each table maps a case's name to the arguments of `fires` or of `holds_back`."""

    @pytest.mark.parametrize("case", firing)
    def test_fires(case):
        fires(*firing[case])

    @pytest.mark.parametrize("case", near_misses)
    def test_holds_back(case):
        holds_back(*near_misses[case])

    return test_fires, test_holds_back
