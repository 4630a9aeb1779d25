"""A pass that is defined again takes the old one's place, and is tried where that failed."""

import pytest

import workbench as wb
from tests.oracle import ops, parse
from workbench import Rewrite, op, rule

MODEL = parse(
    """g (float[N] x) => (float[N] y, float[N] z, float[N] w) {
    a = Mul(x, x)  y = Sqrt(a)  t = Tanh(x)  b = Mul(t, t)  z = Sqrt(b)  i = Identity(x)  w = Neg(i) }"""
)


def define(replace=op.Abs, where=lambda: True):
    @rule
    def root_of_square(x):
        return Rewrite(find=op.Sqrt(x * x), replace=replace(x), where=where)

    return root_of_square


def failed():
    s = wb.Session(MODEL, [define(op.Relu), "remove_identity"])
    assert [step.outcome for step in s.run().steps] == ["rolled back", "rolled back", "accepted"]
    return s


@pytest.mark.parametrize("listing", [lambda new, old: [new, *old], lambda new, old: [*old, new]])
def test_it_takes_the_place_of_the_old_one(listing, tmp_path):
    s, new = failed(), define()
    s.passes = listing(new, s.passes)
    assert [owner.name for owner in s.passes] == ["root_of_square", "remove_identity"] and s.passes[0] is new
    assert s.run().check.verdict == "pass" and ops(s.model) == ["Abs", "Tanh", "Abs", "Neg"]
    s.save_trace(tmp_path / "trace.json")
    assert wb.replay(MODEL, tmp_path / "trace.json").model == s.model
    other = wb.Session(MODEL, s.passes)
    assert other.follow(tmp_path / "trace.json") == [] and other.model == s.model


def test_the_same_definition_is_not_tried_again():
    s = failed()
    s.passes = s.passes[::-1]
    assert s.propose() is None and len(s.history) == 3


def test_a_rejection_stays():
    s = wb.Session(MODEL, [define(op.Relu)])
    s.reject()
    s.accept()
    s.passes = []
    s.passes = [define()]
    assert [proposal.anchor.output.name for proposal in s.proposals()] == ["z"]


def test_the_new_guard_is_the_only_blocker():
    s = failed()
    s.passes = [define(where=lambda: False)]
    assert [[blocker.kind for blocker in site.blockers] for site in s.explain("root_of_square")] == [["guard"]] * 2


def test_undone_steps_are_kept(tmp_path):
    s = wb.Session(MODEL, [define(op.Relu), "remove_identity"], journal=tmp_path / "journal")
    s.run()
    s.undo()
    s.passes = [define(), *s.passes]
    s = wb.Session(MODEL, s.passes, journal=tmp_path / "journal")
    s.redo()
    assert [step.number for step in s.history] == [1, 2, 3, 4, 5] and "Identity" not in ops(s.model)
    assert len(s.proposals()) == 2
    s.close()


def test_two_new_passes_of_one_name_are_still_refused():
    s = failed()
    with pytest.raises(wb.WorkbenchError, match="Two different passes"):
        s.passes = [define(), define(), *s.passes]
