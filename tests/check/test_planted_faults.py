"""A fault that changes an output never reads "pass". WORKBENCH_MUTANTS=8 plants more of them."""

import os
from collections import Counter

import pytest

import workbench as wb
from tests import oracle
from tests.check.mutants import effective_faults

COUNT = int(os.environ.get("WORKBENCH_MUTANTS", "1"))


def test_planted_faults_fail():
    verdicts, passed = Counter(), []
    for name in oracle.EXPORTS:
        model, faults = effective_faults(name, COUNT, seed=0)
        assert len(faults) >= 2 * COUNT, name
        for fault in faults:
            for owner in (fault.as_function(), fault.as_visitor()):
                with wb.Session(model, [owner]) as session:
                    # A visitor's replacement of another shape is held back before any check.
                    verdict = session.accept().check.verdict if session.propose() else None
                verdicts[verdict and str(verdict)] += 1
                passed += [f"{name}: {fault}"] * (verdict == "pass")
    print(dict(verdicts))
    assert passed == []
    assert verdicts["fail"] >= 0.95 * (verdicts["fail"] + verdicts["unchecked"]) > 7 * COUNT * len(oracle.EXPORTS) * 0.8


@pytest.mark.parametrize("name", oracle.EXPORTS)
def test_every_shipped_step_passes_without_feeds(name):
    with wb.Session(oracle.export(name)[0], opset=23) as session:
        run = session.run()
    assert [step for step in session.history if step.check.verdict != "pass"] == []
    assert run.check.verdict == "pass"
