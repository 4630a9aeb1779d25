"""A model that is serialised piece by piece has the bytes that protobuf gives for the whole."""

import numpy as np
import pytest
from onnx import numpy_helper

import workbench as wb
from tests.graph.test_every_field import complete_model
from tests.oracle import parse
from workbench.graph.io import wire
from workbench.graph.io.load import load
from workbench.graph.to_proto import write_model
from workbench.session.session import engine_of


def assert_same_bytes(model):
    assert b"".join(wire.pieces(model)) == write_model(model).SerializeToString()


def test_every_field_is_in_its_place():
    assert_same_bytes(load(complete_model()))


@pytest.mark.parametrize("count", [0, 118, 119, 120, 2**14, 2**21])
def test_lengths_of_one_to_four_bytes(count):
    model = parse("g () => (uint8[N] y) { y = Identity(w) }")
    model.graph.initializer.append(numpy_helper.from_array(np.ones(count, np.uint8), "w"))
    assert_same_bytes(load(model))


@pytest.mark.parametrize("unknown_field", [b"", b"\xf8\x07\x01"])
def test_a_large_weight_keeps_its_other_fields(unknown_field):
    model = parse("g () => (uint8[N] y) { y = Identity(w) }")
    weight = model.graph.initializer.add()
    weight.CopyFrom(numpy_helper.from_array(np.ones(2**15, np.uint8), "w"))
    weight.doc_string = "comes after the data"
    weight.MergeFromString(unknown_field)
    assert weight.SerializeToString() in b"".join(wire.pieces(load(model)))


def test_the_weights_that_steps_made_have_their_names():
    with wb.Session(wb.examples.tiny_cnn(), check="off") as session:
        session.run()
        model = engine_of(session).model
        assert not all(item.is_loaded for item in model.main.initializers.values())
        assert_same_bytes(model)


def test_a_model_that_no_file_can_hold_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(wire, "_MAX_BYTES", 100)
    with wb.Session(wb.examples.tiny_cnn(), check="off") as session, pytest.raises(wb.WorkbenchError, match="2 GB"):
        session.save(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
