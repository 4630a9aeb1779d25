import io
import pickle
import zipfile

import numpy as np
import onnx
import onnxruntime
import pytest
from google.protobuf import json_format, text_format
from onnx import helper, numpy_helper

import workbench as wb
from tests.graphs import chain, gelu
from tests.oracle import assert_stands_in, export, ops, parse

FORMS = {
    "onnx text": onnx.printer.to_text,
    "json": json_format.MessageToJson,
    "textproto": text_format.MessageToString,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_text_forms_open_however_they_were_saved(form, encoding, newline, tmp_path):
    path = tmp_path / "Mon Modèle.ONNX"
    path.write_text(FORMS[form](gelu()), encoding=encoding, newline=newline)
    for source in (path, str(path), path.read_bytes(), FORMS[form](gelu())):
        assert wb.Session(source, check="off").propose().pass_name == "gelu_tanh"


CITY = """<ir_version: 10, opset_import: ["": 18]>
# a note
g () => (string y) { y = Constant<value_string = "Zürich">() }"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_string_constant_keeps_its_letters(encoding):
    model = wb.Session(CITY.encode(encoding), check="off").model
    assert model.graph.node[0].attribute[0].s.decode() == "Zürich"


@pytest.mark.parametrize(
    ("data", "place"),
    [
        (CITY.encode().replace(b"a note", b"a n\xe9te"), "0xe9 at line 2, column 6"),
        (CITY.encode("utf-8-sig").replace(b"a note", b"a n\xe9te"), "0xe9 at line 2, column 6"),
        (CITY.replace("\n", "\r\n").encode("cp1252"), "0xfc at line 3, column 52"),
        (CITY.encode("utf-16")[:-1], "line 3, column 62"),
        *((CITY.encode(wide), "line 1") for wide in ("utf-16-le", "utf-16-be", "utf-32", "utf-32-be")),
    ],
)
def test_text_in_another_encoding_is_refused_with_the_place(data, place):
    with pytest.raises(wb.ModelError, match=f"{place}.*as UTF-8"):
        wb.Session(data, check="off")


def checkpoint():
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr("archive/data.pkl", b"")
    return data.getvalue()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (export("bert_ts")[0].read_bytes()[:50_000], "truncated"),
        (export("bert_ts")[0].read_bytes()[:-4], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 5\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html></html>", "web page"),
        (checkpoint(), "PyTorch checkpoint"),
        (pickle.dumps({}, 2), "PyTorch checkpoint"),
        (b"Entry not found", "not an ONNX model"),
        (b'{"error": "not found"}', "not an ONNX model"),
        (b"<ir_version: 8> g () => () {" + b"x = If <a = g () => () {" * 5000, "deep"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_model_is_called_what_it_is(data, message, tmp_path):
    (tmp_path / "model.onnx").write_bytes(data)
    with pytest.raises(wb.ModelError, match=f"model.onnx.*{message}"):
        wb.Session(tmp_path / "model.onnx")


def test_an_ort_file_is_recognised(tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "model.onnx"), 4
    options.add_session_config_entry("session.save_model_format", "ORT")
    onnxruntime.InferenceSession(chain("Relu").SerializeToString(), options)
    with pytest.raises(wb.ModelError, match=r"\.ort format"):
        wb.Session(tmp_path / "model.onnx")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a = Neg(b) b = Neg(a) y = Neg(b)", "cycle"),
        ("y = Neg(z)", "reads 'z', which nothing defines"),
        ("z = Neg(x)", "Nothing defines the output 'y'"),
        ("y = Neg(x) y = Abs(x)", "'y' is defined twice"),
        ("y = Add(x)", "not a valid Add"),
        ('y = Add(x, "")', "not a valid Add"),
        ("y = Cast(x)", "not a valid Cast.*'to'"),
        ("y = Softmax<axis=1.5>(x)", "not a valid Softmax.*'axis'"),
    ],
)
def test_a_graph_that_is_none_is_refused(body, message):
    with pytest.raises(wb.ModelError, match=message):
        wb.Session(parse(f"g (float[2] x) => (float[2] y) {{ {body} }}"))


def test_other_things_are_refused(tmp_path):
    short = gelu()
    short.graph.initializer[0].dims[:] = [5]
    for source, message in [
        (tmp_path, "Cannot read"),
        (7, "not int"),
        (chain("Relu", opset=6), "opset 6"),
        (short, "does not fit"),
    ]:
        with pytest.raises(wb.ModelError, match=message):
            wb.Session(source)


def test_what_no_step_touched_is_saved_as_it_was_loaded():
    model = gelu(extra="z = Add(y, sparse) w = custom.Mystery(z)", outputs=", float[N,8] w")
    values, indices = numpy_helper.from_array(np.ones(1, np.float32), "sparse"), numpy_helper.from_array(np.array([3]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [8]))
    model.opset_import.add(domain="custom", version=3)
    model.metadata_props.add(key="licence", value="MIT")
    model.doc_string = model.graph.doc_string = model.graph.node[-1].doc_string = "kept"
    model.graph.value_info.append(helper.make_tensor_value_info("z", 1, ["N", 8]))
    session = wb.Session(model)
    session.run()
    result = session.model
    assert ops(result) == ["Gelu", "Add", "Mystery"]
    del result.graph.node[0], model.graph.node[:8], model.graph.initializer[:]
    assert result == model


def test_unnamed_same_named_and_unsorted_nodes():
    model = gelu()
    nodes = list(model.graph.node)[::-1]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    for index, node in enumerate(model.graph.node):
        node.name = "same" if index % 2 else ""
    session = wb.Session(model)
    assert session.run().check.verdict == "pass"
    assert ops(session.model) == ["Gelu"]


@pytest.mark.parametrize("opset", [None, 20])
def test_ir_3_lists_its_constants_as_inputs(opset):
    text = """<ir_version: 3, opset_import: ["": 7]> g (float[2] x, float[2] w = {1, 2}) => (float[2] y)
        { n = Neg(w) y = Add(x, n) }"""
    session = wb.Session(text, opset=opset)
    assert session.run().check.verdict == "pass"
    assert ops(session.model) == ["Add"]
    assert [value.name for value in session.model.graph.input] == (["x"] if opset else ["x", "n"])
    assert_stands_in(parse(text), session.model, {"x": np.ones(2, np.float32)})


@pytest.mark.parametrize(
    "text",
    [
        "{ k = Constant<value_float: float = @k>()  y = Mul(x, k) }",
        "{ y = LeakyRelu<alpha: float = @k>(x) }",
        "{ y = custom.Unknown<alpha: float = @k>(x) }",
        "{ y = If<then_branch: graph = @k, else_branch = e () => (t) { t = Neg(x) }>(c) }",
        "{ y = If<then_branch = t () => (t) { t = Elu<alpha: float = @k>(x) }, else_branch = e () => (x) {}>(c) }",
        '{ y = custom.F(x) } <domain: "custom", opset_import: ["": 18]> F <a: float = @k> (p) => (q) { q = Neg(p) }',
    ],
)
def test_an_attribute_reference_outside_a_function_is_refused(text):
    with pytest.raises(wb.ModelError, match="reference @k, which is allowed only in the body of a function"):
        wb.Session(f'<ir_version: 10, opset_import: ["": 18, "custom": 1]> g (float[2] x, bool c) => (y) {text}')
