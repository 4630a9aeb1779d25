"""Whatever no step touched is saved as it was loaded, in every field of onnx's IR."""

import itertools

import numpy as np
import onnx
import pytest
from google.protobuf.descriptor import FieldDescriptor
from onnx import TensorProto, helper, numpy_helper

import workbench as wb
from tests import oracle
from workbench.graph.io import save
from workbench.ort.repair.declare_shapes import annotate_shapes

TEXT = """<ir_version: 11, opset_import: ["": 12, "custom": 1, "local": 1]>
g (float[N,4] x, bool c, seq(float[2]) list, map(int64, float[2]) table, optional(float[2]) maybe,
   sparse_tensor(float[2]) few) => (float[N,4] y, float[N,4] z)
<float scale = {0.5}, float same_scale = {0.5}, uint8 zero = {3}, float[4] trained = {1, 2, 3, 4}, double d = {1},
 int64 l = {1}, uint64 u = {1}, string s = {"s"}, float[N,4] r> {
    [identity] i = Identity(x)
    [relu] r = Relu(i)
    [respelled] q = Unsqueeze<axes = [0]>(r)
    [call] f = local.F:once(r)
    [negate] n = Neg(trained)
    [opaque] y = custom.Op(q, f, n, weight, sparse, d, l, u, s, list, table, maybe, few, handle)
    [choice] z = If<then_branch = t () => (float[N,4] a) <float[N,4] h> { h = Abs(r)  a = Neg(h) },
                    else_branch = e () => (float[N,4] b) { b = Tanh(r) }>(c)
}
<domain: "local", overload: "once", opset_import: ["": 12]>
F <unset, slope: float = 0.25> (p) => (o) <float[N,4] m> { [inner] m = LeakyRelu<alpha: float = @slope>(p)  o = Abs(m) }
<domain: "local", overload: "training", opset_import: ["": 12]>
F (p) => (o) { o = Neg(p) }
"""
#: The fields whose meaning the workbench reads. `complete_model` sets them itself, and `fill` sets all others.
MEANINGFUL = {
    "ModelProto": "ir_version opset_import graph training_info functions",
    "OperatorSetIdProto": "domain version",
    "GraphProto": "node initializer sparse_initializer input output value_info quantization_annotation",
    "NodeProto": "input output op_type domain overload attribute",
    "AttributeProto": "name ref_attr_name type f i s t g sparse_tensor tp floats ints strings tensors graphs"
    " sparse_tensors type_protos",
    "TensorProto": "dims data_type segment float_data int32_data string_data int64_data raw_data external_data"
    " data_location double_data uint64_data",
    "TypeProto": "tensor_type sequence_type map_type optional_type sparse_tensor_type opaque_type",
    "Tensor": "elem_type shape",
    "TensorShapeProto": "dim",
    "Dimension": "dim_value dim_param",
    "FunctionProto": "input output attribute attribute_proto node opset_import overload value_info",
    "TrainingInfoProto": "initialization_binding update_binding",
}


def children(message):
    for field, value in message.ListFields():
        if field.message_type:
            yield from value if hasattr(value, "extend") else [value]


def fill(message, numbers):
    """Give every free field that is not set a value of its own."""
    present = {field.name for field, _ in message.ListFields()}
    for field in message.DESCRIPTOR.fields:
        if field.name in present or field.name in MEANINGFUL.get(message.DESCRIPTOR.name, "").split():
            continue
        if field.containing_oneof and message.WhichOneof(field.containing_oneof.name):
            continue
        slot, number = getattr(message, field.name), next(numbers)
        value = f"text {number}" if field.type == FieldDescriptor.TYPE_STRING else number
        if field.message_type:
            slot.add() if hasattr(slot, "add") else slot.SetInParent()
        elif hasattr(slot, "append"):
            slot.append(value)
        else:
            setattr(message, field.name, value)
    for child in children(message):
        fill(child, numbers)


def annotate(graph, name, **parameters):
    note = graph.quantization_annotation.add(tensor_name=name)
    for key, value in parameters.items():
        note.quant_parameter_tensor_names.add(key=key, value=value)


def annotations(graph):
    return {n.tensor_name: [e.value for e in n.quant_parameter_tensor_names] for n in graph.quantization_annotation}


def named(items, name):
    return next(item for item in items if item.name == name)


def complete_model():
    model = onnx.parser.parse_model(TEXT)
    graph, opaque = model.graph, named(model.graph.node, "opaque")
    graph.input.add(name="handle").type.opaque_type.name = "handle"
    graph.initializer.append(numpy_helper.from_array(np.arange(200, dtype="f"), "weight"))
    one = numpy_helper.from_array(np.ones(1, "f"), "sparse")
    sparse = helper.make_sparse_tensor(one, numpy_helper.from_array(np.array([1])), [4])
    graph.sparse_initializer.append(sparse)
    piece = TensorProto(data_type=1, segment={"begin": 0, "end": 1}, data_location=0, external_data=[{"key": "k"}])
    body, kind = onnx.parser.parse_graph("b () => (int64 w) { w = Constant<value_int = 1>() }"), graph.input[0].type
    settings = {"f": 1.0, "i": 1, "s": "s", "t": one, "g": body, "sparse": sparse, "tp": kind}
    settings |= {f"{name}_list": [piece if name == "t" else value] for name, value in settings.items()}
    opaque.attribute.extend(helper.make_attribute(*item) for item in settings.items())
    annotate(graph, "r", SCALE_TENSOR="scale", ZERO_POINT_TENSOR="zero")
    annotate(graph, "y", SCALE_TENSOR="same_scale")
    training = model.training_info.add()
    training.algorithm.CopyFrom(onnx.parser.parse_graph("a () => (next) { next = local.F:training(n) }"))
    training.initialization.CopyFrom(onnx.parser.parse_graph("b () => (first) { first = RandomNormal<shape=[4]>() }"))
    training.update_binding.add(key="trained", value="next")
    training.initialization_binding.add(key="trained", value="first")
    spec = opaque.device_configurations.add().sharding_spec.add(tensor_name="q")
    spec.sharded_dim.add().simple_sharding.add(dim_param="N")
    named(graph.node, "relu").device_configurations.add().sharding_spec.add(tensor_name="r")
    fill(model, itertools.count(1))
    return model


def fields_set(message):
    return {field.full_name for field, _ in message.ListFields()}.union(*map(fields_set, children(message)))


def test_the_model_sets_every_field_of_the_ir():
    kinds = [onnx.ModelProto.DESCRIPTOR]
    for kind in kinds:
        kinds += {field.message_type for field in kind.fields} - {None, *kinds}
    assert {field.full_name for kind in kinds for field in kind.fields} - fields_set(complete_model()) == set()


def untouched_part(model):
    """The model without the nodes that the steps of these tests remove, add or respell."""
    part = onnx.ModelProto.FromString(model.SerializeToString())
    graph = part.graph
    nodes = [node for node in graph.node if node.name in ("relu", "negate", "opaque", "choice")]
    named(nodes, "relu").input[0] = "x"
    for items, kept in (
        (graph.node, nodes),
        (graph.value_info, [info for info in graph.value_info if info.name == "r"]),
        (graph.initializer, [tensor for tensor in graph.initializer if tensor.doc_string]),
        (part.functions, [function for function in part.functions if function.overload == "training"]),
    ):
        del items[:]
        items.extend(kept)
    for entry in (*part.opset_import, *part.functions[0].opset_import):
        entry.ClearField("version")
    for tensor in graph.initializer:
        tensor.ClearField("data_location")
    return part


def forgetful_tool(model):
    """Removes the Identity and, as most tools do, the initializers that no node reads."""
    model.graph.node.remove(named(model.graph.node, "identity"))
    named(model.graph.node, "relu").input[0] = "x"
    for name in ("scale", "same_scale", "zero"):
        model.graph.initializer.remove(named(model.graph.initializer, name))
    for field in ("metadata_props", "training_info", "configuration", "doc_string"):
        model.ClearField(field)
    model.graph.ClearField("quantization_annotation")


ROUTES = {
    "optimize": {},
    "opset": {"opset": 18},
    "inlining": {"passes": ["inline_functions", "remove_identity"]},
    "from_function": {"passes": [wb.from_function(forgetful_tool)]},
    "declared shapes": {"passes": [annotate_shapes, "remove_identity"]},
}


def test_a_model_without_steps_is_saved_as_it_was_loaded():
    assert wb.Session(complete_model(), check="off").model == complete_model()


@pytest.mark.parametrize("route", ROUTES)
def test_every_field_survives_steps_replay_and_a_data_file(route, tmp_path, monkeypatch):
    model = complete_model()
    with wb.Session(model, check="off", **ROUTES[route]) as session:
        session.run(progress=False)
        result = session.model
        assert "Identity" not in oracle.ops(result)
        assert untouched_part(result) == untouched_part(model)
        session.save_trace(tmp_path / "trace.json")
        assert wb.replay(model, tmp_path / "trace.json", check="off").model == result
        monkeypatch.setattr(save, "MAX_INLINE_BYTES", 0)
        session.save(tmp_path / "out.onnx")
        assert (tmp_path / "out.onnx.data").stat().st_size == 800
        monkeypatch.undo()
        assert untouched_part(wb.Session(tmp_path / "out.onnx", check="off").model) == untouched_part(model)
        session.goto(0)
        assert session.model == model


def description(node):
    return node.doc_string, list(node.metadata_props), [c.pipeline_stage for c in node.device_configurations]


def test_respelled_and_inlined_nodes_keep_their_descriptions():
    model = complete_model()
    session = wb.Session(model, check="off", opset=18)
    session.run(progress=False)
    graph, function = session.model.graph, model.functions[0]
    assert description(named(graph.node, "respelled")) == description(named(model.graph.node, "respelled"))
    inlined = next(node for node in graph.node if node.op_type == "LeakyRelu")
    assert (description(inlined), inlined.attribute[0].f) == (description(function.node[0]), 0.25)
    assert named(graph.value_info, inlined.output[0]).doc_string == function.value_info[0].doc_string


def optimised(model, tmp_path, feed):
    """The result of a checked run, which a trace must replay."""
    with wb.Session(model, feeds=feed) as session:
        assert session.run(progress=False).check.verdict == "pass"
        assert {step.check.verdict for step in session.history} == {"pass"}
        session.save_trace(tmp_path / "trace.json")
        assert wb.replay(model, tmp_path / "trace.json", check="off").model == session.model
        return session.model


FEED = {"x": np.array([1, -2], "f")}


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("t = Relu(x)  y = Identity(t)", "y"),
        ("r = Relu(x)  t = Identity(r)  y = Neg(t)", "r"),
        ("t = Relu(x)  u = Identity(t)  y = Identity(u)", "y"),
    ],
)
def test_an_annotation_follows_its_value_to_a_new_name(nodes, expected, tmp_path):
    model = oracle.parse(f"g (float[2] x) => (float[2] y) <float scale = {{0.5}}> {{ {nodes} }}")
    annotate(model.graph, "t", SCALE_TENSOR="scale")
    graph = optimised(model, tmp_path, FEED).graph
    assert (annotations(graph), [tensor.name for tensor in graph.initializer]) == ({expected: ["scale"]}, ["scale"])


def test_annotations_and_sharding_move_out_of_an_inlined_branch(tmp_path):
    model = oracle.parse("""g (float[2] x) => (float[2] y) <bool yes = {1}, uint8 zero = {3}> {
        y = If<then_branch = a () => (float[2] o) <float scale = {0.5}> { i = Identity(x)  t = Relu(i)  o = Neg(t) },
               else_branch = b () => (float[2] p) { p = Abs(x) }>(yes) }""")
    branch = model.graph.node[0].attribute[0].g
    annotate(branch, "t", SCALE_TENSOR="scale", ZERO_POINT_TENSOR="zero")
    specs = branch.node[1].device_configurations.add(configuration_id="two").sharding_spec
    specs.extend(onnx.ShardingSpecProto(tensor_name=name) for name in ("i", "t"))
    graph = optimised(model, tmp_path, FEED).graph
    relu, data = graph.node[0], {tensor.name: numpy_helper.to_array(tensor).item() for tensor in graph.initializer}
    assert [data[name] for name in annotations(graph)[relu.output[0]]] == [0.5, 3]
    assert [spec.tensor_name for spec in relu.device_configurations[0].sharding_spec] == ["x", relu.output[0]]


def test_a_trained_weight_is_not_folded(tmp_path):
    model = oracle.parse("""g (float[2] x) => (float[2] y) <float[2] w = {1, 1}, float rate = {0.1}> {
        i = Identity(w)  n = Neg(i)  y = Mul(x, n) }""")
    training = model.training_info.add(algorithm=onnx.parser.parse_graph("a () => (next) { next = Mul(w, rate) }"))
    training.update_binding.add(key="w", value="next")
    result = optimised(model, tmp_path, FEED)
    assert (oracle.ops(result), result.graph.initializer) == (["Neg", "Mul"], model.graph.initializer)
