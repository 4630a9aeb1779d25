"""onnxruntime optimises and runs for real. The durations in its profiler's events are replaced by given ones."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

import workbench as wb
from tests import oracle
from tests.ort.profiling.timings import GELU, inject
from workbench.ort import timers
from workbench.ort.timers import Event, read_events
from workbench.worker.client import Runtime


@pytest.fixture
def timed(monkeypatch):
    """Profile a session as if each kernel took 1 µs, or as many as are given for its operator."""

    def profile(session, **microseconds):
        inject(monkeypatch, {})
        call = Runtime.call

        def given(event):
            return replace(event, microseconds=microseconds.get(event.op, 1), inner=tuple(map(given, event.inner)))

        def answer(runtime, function, *arguments):
            found = call(runtime, function, *arguments)
            return [list(map(given, run)) for run in found] if function is timers.profile_nodes else found

        monkeypatch.setattr(Runtime, "call", answer)
        return wb.profile(session)

    return profile


def rows(profile):
    return [(entry.node, entry.op, round(entry.seconds * 1e6), entry.kernels) for entry in profile.nodes]


def record(name, op, index, start, duration):
    arguments = {"op_name": op, "node_index": str(index)}
    return {"cat": "Node", "name": f"{name}_kernel_time", "ts": start, "dur": duration, "args": arguments}


def test_the_time_of_a_body_is_taken_out_of_its_owner_and_a_run_that_was_cut_off_is_dropped():
    recorded = [
        {"cat": "Session", "name": "session_initialization", "ts": 0, "dur": 9},
        record("Neg_4", "Neg", 4, 10, 3),
        record("inner", "Tanh", 0, 16, 5),
        {"cat": "Session", "name": "SequentialExecutor::Execute", "ts": 15, "dur": 7},
        record("branch", "If", 5, 14, 9),
        {"cat": "Session", "name": "model_run", "ts": 9, "dur": 20},
        record("Neg_4", "Neg", 4, 40, 3),
    ]
    assert read_events(recorded) == [
        [Event("", "Neg", 4, 3), Event("branch", "If", 5, 4, (Event("inner", "Tanh", 0, 5),))]
    ]


@pytest.mark.parametrize("is_run", [False, True])
def test_a_fusion_is_traced_to_the_loaded_nodes_whoever_made_it(timed, is_run):
    session = wb.Session(GELU, ["gelu_erf"])
    if is_run:
        assert session.run().nodes_after == 2
    found = timed(session, Gelu=50)
    assert rows(found) == [("e", "Erf", 50, ("Gelu",)), ("last", "Neg", 1, ("Neg",))]
    assert [entry.covers for entry in found.nodes] == [tuple("desmh"), ("last",)]
    assert "add up to" not in repr(found)


def test_nodes_without_names_or_with_odd_or_equal_names_are_told_apart(timed):
    model = oracle.parse("g (float[4] x) => (float[4] y) { a = Exp(x) b = Sin(a) c = Cos(b) y = Tanh(c) }")
    model.graph.node[1].name = model.graph.node[2].name = 'a "name" <wb0>\\'
    found = timed(wb.Session(model, []), Exp=4, Sin=3, Cos=2)
    assert [(e.op, round(e.seconds * 1e6)) for e in found.nodes] == [("Exp", 4), ("Sin", 3), ("Cos", 2), ("Tanh", 1)]
    assert [entry.node for entry in found.nodes[:2]] == ["Exp#0", 'a "name" <wb0>\\']


def test_a_node_in_a_loop_has_the_time_of_all_iterations(timed):
    text = """g (float[4] x) => (float[4] y) <int64 n = {5}, bool go = {1}> { [loop] y = Loop(n, go, x)
        <body = b (int64 i, bool c, float[4] v) => (bool d, float[4] w) { d = Or(c, c) [inner] w = Sin(v) }> }"""
    found = timed(wb.Session(oracle.parse(text), []), Sin=10, Loop=7)
    assert rows(found)[:2] == [("inner", "Sin", 50, ("Sin",)), ("loop", "Loop", 7, ("Loop",))]


def test_a_function_that_onnxruntime_inlines_is_charged_to_its_call(timed):
    text = """<ir_version: 10, opset_import: ["": 20, "own": 1]>
        g (float[4] x) => (float[4] y) { [one] a = own.f(x) [middle] b = Tanh(a) [two] y = own.f(b) }
        <domain: "own", opset_import: ["": 20]> f (p) => (q) { e = Exp(p) q = Sin(e) }"""
    found = timed(wb.Session(text, []), Exp=10)
    assert rows(found) == [
        ("one", "f", 11, ("Exp", "Sin")),
        ("two", "f", 11, ("Exp", "Sin")),
        ("middle", "Tanh", 1, ("Tanh",)),
    ]


def test_casts_around_an_operator_without_a_float16_kernel_are_named_and_charged_to_it(timed):
    text = "g (float16[4] x) => (float16[4] y) { [wave] y = Sin(x) }"
    found = timed(wb.Session(oracle.parse(text), []), Cast=2, Sin=6)
    assert rows(found) == [("wave", "Sin", 10, ("Cast", "Sin", "Cast"))]
    assert "inserts 2 Cast (4 µs, 40% of the time) to compute float16 nodes in float32" in repr(found)
    assert found.inserted[0].reason.endswith("it has no float16 kernel for Sin")


def test_a_profile_warns_where_the_nodes_add_up_to_much_more_than_a_run(timed):
    session = wb.Session(GELU, ["gelu_erf"])
    session.run()
    assert "the nodes add up to 2.00 s" in repr(timed(session, Gelu=2_000_000))


def test_a_cast_of_the_model_is_no_insertion(timed):
    text = "g (float16[4] x) => (float[4] y) { c = Cast<to=1>(x) y = Sin(c) }"
    assert timed(wb.Session(oracle.parse(text), [])).inserted == ()


def test_reorders_are_named_and_every_convolution_keeps_its_own_time(timed):
    model = oracle.parse(
        """g (float[1,32,8,8] x) => (float[1,32,8,8] y) {
        [first] a = Conv(x, w) [act] b = Relu(a) [second] y = Conv(b, v) }"""
    )
    weights = np.random.default_rng(0).normal(size=(2, 32, 32, 1, 1)).astype(np.float32)
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, weights, "wv"))
    found = timed(wb.Session(model, []), Conv=10, FusedConv=10)
    assert sorted((e.node, e.covers) for e in found.nodes) == [("first", ("first", "act")), ("second", ("second",))]
    # Whether onnxruntime uses a blocked layout depends on the processor.
    reorders = [kernel for entry in found.nodes for kernel in entry.kernels if kernel.startswith("Reorder")]
    assert [(e.kind, sum(e.operators.values())) for e in found.inserted] == [("layout", 2)] * bool(reorders)
    assert round(found.node_seconds * 1e6) == 20 + len(reorders)


@pytest.mark.parametrize("name", ["bert_ts", "cnn_qdq", "neox_fp16_ts", "resnet_ts"])
def test_each_kernel_of_an_export_is_charged_once_and_to_a_loaded_node(timed, name):
    path, feed = oracle.export(name)
    found = timed(wb.Session(path, [], feeds=feed, check="off"))
    loaded = {node.name: node.op_type for node in onnx.load(path).graph.node}
    assert all(loaded[entry.node] == entry.op for entry in found.nodes)
    assert round(found.node_seconds * 1e6) == sum(len(entry.kernels) for entry in found.nodes)
    heavy = {name for name, op in loaded.items() if op in ("Conv", "Gemm", "MatMul")}
    assert heavy and heavy <= {entry.node for entry in found.nodes}
