"""The figures in bytes are true against the saved file."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import workbench as wb
from tests.oracle import export, parse
from workbench.graph.io.size import loaded_bytes
from workbench.session.session import engine_of


def data_bytes(graph):
    """Add up the decoded data of a graph's constants."""
    total = sum(numpy_helper.to_array(tensor).nbytes for tensor in graph.initializer)
    for node in graph.node:
        for attribute in node.attribute:
            value = helper.get_attribute_value(attribute)
            if attribute.type == attribute.GRAPH:
                total += data_bytes(value)
            elif node.op_type == "Constant":
                total += (numpy_helper.to_array(value) if attribute.name == "value" else np.array(value)).nbytes
    return total


NESTED = parse(
    """g (float[4] x, bool c) => (float[4] y) <bool yes = {1}> {
        y = If<
            then_branch = a () => (float[4] p) {
                p = If<
                    then_branch = b () => (float[4] q) <float[4] k = {1, 2, 3, 4}, float[2] spare = {1, 2}> {
                        s = ReduceSum(k)  q = Pow(x, s) },
                    else_branch = d () => (float[4] r) { r = Constant<value = float[4] {5, 6, 7, 8}>() }>(c) },
            else_branch = e () => (float[4] t) <float[4] j = {4, 3, 2, 1}> { t = Pow(x, j) }>(yes) }"""
)


@pytest.mark.parametrize("name", ["bert_ts", "control_flow_ts", "keras_cnn_nhwc_raw", "nested"])
def test_every_step_changes_the_saved_data_by_what_it_says(name, tmp_path):
    source = NESTED if name == "nested" else onnx.load(export(name)[0])
    with wb.Session(source, opset=23, check="off") as session:
        run, expected = session.run(progress=False), data_bytes(source.graph)
        assert session.bytes_before == loaded_bytes(engine_of(session).model) == expected
        assert any(step.proposal.bytes_change for step in run.steps)
        for step in session.history:
            session.goto(step.number)
            session.save(tmp_path / "out.onnx")
            expected += step.proposal.bytes_change
            assert data_bytes(onnx.load(tmp_path / "out.onnx").graph) == expected == session.byte_count
        assert run.bytes_after == expected


@pytest.mark.parametrize(
    "tensor",
    [
        helper.make_tensor("w", TensorProto.INT64, [4000], np.arange(4000) % 100),
        helper.make_tensor("w", TensorProto.INT8, [4000], np.full(4000, -1)),
        helper.make_tensor("w", TensorProto.INT4, [4000], bytes(2000), raw=True),
        helper.make_tensor("w", TensorProto.STRING, [4], [b"word" * 300] * 4),
    ],
    ids=["small integers", "negative bytes", "packed", "strings"],
)
def test_a_tensor_counts_as_it_is_stored(tensor):
    source = parse("g (float[4] x) => (float[4] y) { y = Relu(x) }", 21)
    source.graph.initializer.append(tensor)
    with wb.Session(source, ["unused_initializers"], check="off") as session:
        change = session.accept().proposal.bytes_change
        assert change == pytest.approx(session.model.ByteSize() - source.ByteSize(), abs=30)
