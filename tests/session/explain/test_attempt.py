import inspect
import json

import onnx
import pytest

import workbench as wb
from tests.graphs import chain, gelu
from workbench import Rewrite, op, rule
from workbench.cli import main


def outcomes(attempt):
    return [str(each.outcome) for each in attempt.comparisons]


def test_a_match_binds_its_variable_and_ends_in_a_proposal():
    attempt = wb.Session(gelu()).attempt("gelu_tanh", at="Pow_p")
    assert attempt.proposal.pass_name == "gelu_tanh"
    assert dict(attempt.comparisons[-1].bindings) == {"x": "x"}
    assert len(attempt.comparisons[-1].matched) == 8


def test_a_miss_shows_the_comparison_that_failed_and_the_way_back():
    attempt = wb.Session(gelu(cubic="0.05")).attempt("gelu_tanh", at="t")
    assert attempt.proposal is None and "no" in outcomes(attempt)
    assert "0.044715" in repr(attempt) and "0.05" in repr(attempt)


def test_any_node_gets_an_answer():
    session = wb.Session(gelu())
    local = [owner for owner in session.passes if not owner.whole_model]
    assert all(session.attempt(owner, at=name).comparisons for owner in local for name in ("p", "y"))
    assert "so a run never tries it here" in repr(session.attempt("mish", at="p"))
    assert session.history == () and session.model == gelu()


def test_a_guard_shows_its_arguments_its_answer_and_its_line():
    def is_wide(x):
        return x.shape[-1] > 100

    @rule
    def wide_relu(x):
        return Rewrite(find=op.Relu(op.Relu(x)), where=is_wide, replace=op.Relu(x))

    session = wb.Session(chain("Relu", "Relu"), [wide_relu])
    attempt = session.attempt("wide_relu", at="y")
    line = f"test_attempt.py:{inspect.getsourcelines(is_wide)[1] + 1}"
    assert attempt.comparisons[-1].text.startswith("guard is_wide(x") and outcomes(attempt)[-1] == "no"
    assert attempt.comparisons[-1].source.endswith(line)
    assert session.explain("wide_relu").to_json()["sites"][0]["blockers"][0]["source"].endswith(line)


def test_a_visitor_shows_the_line_at_which_it_gave_up():
    @wb.visit("Relu")
    def after_sin(node):
        if not node.input.source("Sin"):
            return None
        return node.input

    attempt = wb.Session(chain("Cos", "Relu"), [after_sin]).attempt(after_sin, at="y")
    assert attempt.comparisons[-1].source.endswith(f":{inspect.getsourcelines(after_sin.function)[1] + 3}")


def test_a_models_text_stays_text_in_the_picture():
    model = gelu(cubic="0.05")
    model.graph.node[1].name = "<script>alert(1)</script>"
    page = wb.Session(model).attempt("gelu_tanh", at="t")._repr_html_()
    assert "&lt;script&gt;alert" in page and "<script>alert" not in page


@pytest.mark.parametrize(
    ("which", "at", "message"),
    [("gelu_tan", "t", "Did you mean"), ("gelu_tanh", "nowhere", "no node or value"), (["mish"], "t", "one pass")],
)
def test_bad_arguments_are_named(which, at, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.Session(gelu()).attempt(which, at=at)


def test_the_command(tmp_path, capsys):
    onnx.save(gelu(cubic="0.05"), path := str(tmp_path / "model.onnx"))
    assert main(["explain", path, "--pass", "gelu_tanh", "--at", "t", "--attempt", "--json"]) == 0
    answer = json.loads(capsys.readouterr().out)
    assert answer["status"] == "blocked" and any(each["outcome"] == "no" for each in answer["comparisons"])
    assert main(["explain", path, "--attempt"]) == 2 and "--pass and --at" in capsys.readouterr().err
