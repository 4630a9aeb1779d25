"""The test data, and a judge of models that uses onnx and onnxruntime alone."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

DATA = Path(__file__).parent / "data"
TARGETS = json.loads((DATA / "models" / "targets.json").read_text())
#: Those models, and the decoders with a cache, the diffusion block and the detector.
EXPORTS = [*TARGETS, *sorted(f"modern/{path.stem}" for path in (DATA / "models" / "modern").glob("*.onnx"))]
TRAPS = sorted(path.stem for path in (DATA / "traps").glob("*.onnxtxt"))


def parse(text, opset=18):
    """A model from the ONNX text of its graph."""
    header = f'<ir_version: 10, opset_import: ["": {opset}]>'
    return onnx.parser.parse_model(text if text.lstrip().startswith(("<", "#")) else header + text)


def export(name):
    """The path of an exported model, and a feed for it."""
    path = DATA / "models" / f"{name}.onnx"
    return path, dict(np.load(path.with_suffix(".npz")))


def trap(name):
    """A trap's model and feeds."""
    path = DATA / "traps" / f"{name}.onnxtxt"
    listed = json.loads(path.with_suffix(".json").read_text())["feeds"]
    feeds = [{key: np.array(v["data"], v["dtype"]).reshape(v["shape"]) for key, v in feed.items()} for feed in listed]
    return parse(path.read_text()), feeds


def all_nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from all_nodes(attribute.g)


def ops(model):
    """The operators in order, bodies included and Constant left out."""
    return [node.op_type for node in all_nodes(model.graph) if node.op_type != "Constant"]


def census(model):
    return Counter(ops(model))


def run(model, feed):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)


def is_valid(model):
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def assert_stands_in(before, after, feeds, tolerance=1e-4):
    """The second model has the first one's interface, is as valid, and gives its results on each feed."""
    assert list(after.graph.output) == list(before.graph.output)
    if before.ir_version >= 4:
        assert list(after.graph.input) == list(before.graph.input)
    if is_valid(before):
        onnx.checker.check_model(after, full_check=True)
    for feed in [feeds] if isinstance(feeds, dict) else feeds:
        for want, got in zip(run(before, feed), run(after, feed), strict=True):
            if isinstance(want, np.ndarray) and want.dtype.kind == "f":
                scale = np.abs(want[np.isfinite(want)]).max(initial=1).clip(max=10)
                np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * scale / 5, strict=True)
            else:
                np.testing.assert_equal(got, want)
