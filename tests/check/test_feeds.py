import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import workbench as wb
from tests.graphs import chain
from tests.oracle import TARGETS, export, parse
from workbench import Rewrite, op, rule

X = np.full((3, 8), -7, np.float32)


@rule
def drop_abs(x):
    return Rewrite(find=op.Abs(x), replace=x)


def write_test_data(folder, array):
    folder.mkdir(parents=True)
    onnx.save_tensor(numpy_helper.from_array(array), folder / "input_0.pb")
    return folder


@pytest.mark.parametrize("form", ["dict", "list", "npz", "folder", "parent", "python"])
def test_given_feeds_are_the_ones_that_run(form, tmp_path):
    np.savez(tmp_path / "f.npz", x=X)
    folder = write_test_data(tmp_path / "model" / "test_data_set_0", X)
    forms = {"dict": {"x": X}, "list": [{"x": X}, {"x": X[:1]}], "npz": tmp_path / "f.npz", "folder": str(folder)}
    forms |= {"parent": folder.parent, "python": {"x": X.tolist()}}
    check = wb.Session(chain("Abs", "Sin"), [drop_abs], feeds=forms[form]).accept().check
    np.testing.assert_array_equal(check.counterexample["x"], X, strict=True)


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"z": X}, "no input 'z'. Its inputs are: x"),
        ({"x": X.astype(np.float64)}, "is float64, and the input is float32"),
        ({"x": X[:, :4]}, r"shape \[3,4\], and the input has \[N,8\]"),
        ({"x": [[1], [1, 2]]}, "no array"),
        (X, "not ndarray"),
        ("missing.npz", "Cannot read"),
    ],
)
def test_wrong_feeds_are_named(feeds, message):
    with pytest.raises(wb.FeedError, match=message):
        wb.Session(chain("Abs"), feeds=feeds)


def test_feeds_are_never_unpickled(tmp_path):
    np.savez(tmp_path / "f.npz", x=np.array([{}], object))
    np.save(tmp_path / "f.npy", X)
    with pytest.raises(wb.FeedError, match="never loaded"):
        wb.Session(chain("Abs"), feeds=tmp_path / "f.npz")
    with pytest.raises(wb.FeedError, match=r"no \.npz file"):
        wb.Session(chain("Abs"), feeds=tmp_path / "f.npy")


@pytest.mark.parametrize("name", TARGETS)
def test_made_up_feeds_run_every_export_at_two_sizes(name):
    check = wb.Session(export(name)[0]).check()
    assert check.verdict == "pass" and 2 <= check.runs <= 8


def test_made_up_feeds_grow_until_the_model_runs():
    text = "g (float[N,1,H,W] x) => (float[N,1,?,?] y) { y = Conv(x, w) }"
    model = parse(text)
    model.graph.initializer.append(numpy_helper.from_array(np.ones((1, 1, 30, 30), np.float32), "w"))
    assert wb.Session(model).check().verdict == "pass"


def test_a_vast_input_is_not_made_up():
    run = wb.Session(chain("Identity", "Sin", kind="float[100000,100000]")).run()
    assert (run.steps[0].applied, run.check.verdict) == (True, "unchecked")
    assert "268,435,456 elements" in run.check.reason


def test_a_damaged_compressed_file_is_named(tmp_path):
    np.savez_compressed(tmp_path / "f.npz", x=np.arange(2400, dtype=np.float32).reshape(-1, 8))
    data = bytearray((tmp_path / "f.npz").read_bytes())
    data[60:100] = b"\xff" * 40
    (tmp_path / "f.npz").write_bytes(data)
    with pytest.raises(wb.FeedError, match="is damaged"):
        wb.Session(chain("Abs"), feeds=tmp_path / "f.npz")


def test_bfloat16_survives_an_npz_file(tmp_path):
    np.savez(tmp_path / "f.npz", x=X.astype(ml_dtypes.bfloat16))
    model = parse("g (bfloat16[N,8] x) => (float[N,8] y) { c = Cast<to=1>(x) y = Abs(c) }")
    check = wb.Session(model, [drop_abs], feeds=tmp_path / "f.npz").accept().check
    assert np.array_equal(check.counterexample["x"], X)
