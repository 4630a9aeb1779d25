"""onnx's own operator tests and model-zoo graphs, from the installed onnx, keep their results through a run.

Every eighth operator test and three of the graphs run by default. WORKBENCH_SUITE=all runs them all.
"""

import functools
import os
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import workbench as wb
from tests import oracle
from tests.activations import wrong_facts
from workbench.graph.io.load import load

EVERYTHING = os.environ.get("WORKBENCH_SUITE") == "all"
SHARES = range(8) if EVERYTHING else range(1)
LIGHT = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"
GRAPHS = sorted(path.stem for path in LIGHT.glob("*.onnx"))
QUICK_GRAPHS = [name for name in GRAPHS if name in ("light_inception_v2", "light_shufflenet", "light_squeezenet")]


@functools.cache
def operator_tests():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return sorted(collect_testcases(None), key=lambda case: case.name)


@functools.cache
def runnable(share):
    """The tests that onnxruntime runs, and runs to the same results twice, each with its feed."""
    found = []
    for case in operator_tests()[share::8]:
        model, given = case.model, case.data_sets[0][0]
        feed = {info.name: _plain(data) for info, data in zip(model.graph.input, given)}
        if any(not entry.domain and entry.version < 7 for entry in model.opset_import):
            continue
        try:
            np.testing.assert_equal(oracle.run(model, feed), oracle.run(model, feed))
        except Exception:
            continue
        found.append((case.name, model, feed))
    assert len(found) > 100
    return found


def _plain(data):
    if isinstance(data, onnx.TensorProto):
        return numpy_helper.to_array(data)
    return np.asarray(data) if isinstance(data, np.generic) else data


def frozen(model, feed, kept):
    """The model with its tensor inputs stored as constants, but for the first `kept`."""
    result = onnx.ModelProto.FromString(model.SerializeToString())
    result.ir_version = max(result.ir_version, 4)
    for info in list(result.graph.input)[kept:]:
        if info.type.HasField("tensor_type"):
            result.graph.initializer.append(numpy_helper.from_array(feed[info.name], info.name))
            result.graph.input.remove(info)
    return result, {info.name: feed[info.name] for info in result.graph.input}


def runs(model, feed):
    """Freezing makes some tests fail by themselves, as where onnx cannot read constant int32 axes."""
    try:
        oracle.run(model, feed)
    except Exception:
        return False
    return True


def fault(model, feed, **options):
    try:
        with wb.Session(model, check="off", **options) as session:
            session.run(progress=False)
            half = any(info.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16 for info in model.graph.output)
            oracle.assert_stands_in(model, session.model, feed, 1e-2 if half else 1e-4)
    except Exception as error:
        return f"{type(error).__name__}: {str(error).strip()[:300]}"
    return None


@pytest.mark.parametrize("share", SHARES)
@pytest.mark.parametrize(
    ("kept", "options"),
    [(99, {}), (99, {"opset": 24}), (1, {}), (0, {})],
    ids=["as they are", "at a higher opset", "with one input", "frozen"],
)
def test_operator_tests_keep_their_results(share, kept, options):
    cases = {name: frozen(model, feed, kept) for name, model, feed in runnable(share)}
    faults = {name: fault(*case, **options) for name, case in cases.items() if runs(*case)}
    assert len(faults) > 100
    assert {name: why for name, why in faults.items() if why} == {}


@pytest.mark.parametrize("share", SHARES)
@pytest.mark.parametrize("kept", [1, 0])
def test_inferred_facts_hold_in_operator_tests(share, kept):
    wrong = {}
    for name, model, feed in runnable(share):
        try:
            wrong[name] = wrong_facts(*frozen(model, feed, kept))
        except Exception as error:
            # onnxruntime cannot hand every type to numpy.
            assert type(error).__module__.startswith("onnxruntime") or isinstance(error, RuntimeError), name
    assert len(wrong) > 100
    assert {name: values for name, values in wrong.items() if values} == {}


@pytest.mark.parametrize("name", GRAPHS if EVERYTHING else QUICK_GRAPHS)
@pytest.mark.parametrize("options", [{}, {"opset": 23}], ids=["own opset", "opset 23"])
def test_model_zoo_graphs_keep_their_results(name, options):
    model = onnx.load(LIGHT / f"{name}.onnx")
    numbers = np.random.default_rng(0)
    feed = {value.name: numbers.random(value.shape, np.float32) for value in load(model).main.inputs}
    assert fault(model, feed, **options) is None
