"""Random graphs and random decisions. WORKBENCH_FUZZ=5000 makes a long run of that many fresh graphs a test."""

import os
from random import Random

import onnx
from hypothesis import HealthCheck, given, note, settings
from hypothesis import strategies as st

import workbench as wb
from tests import oracle
from tests.random_graphs import random_model
from workbench.passes.catalogue import PASSES

LONG_RUN = int(os.environ.get("WORKBENCH_FUZZ", 0))
OPTIONS = st.sampled_from([{}, {}, {"opset": 20}, {"opset": 24}, {"target": "onnxruntime"}])
RANDOMS = st.randoms(use_true_random=True)


def fuzz(examples):
    return settings(
        max_examples=LONG_RUN or examples,
        derandomize=not LONG_RUN,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def drawn(random):
    model, feeds, tolerance = random_model(random)
    note(onnx.printer.to_text(model))
    return model, feeds, tolerance


def decide_at_random(session, random):
    """Accept, reject and undo in any order. Gives the model's bytes after each decision that stands."""
    states = {len(session.history): session.model.SerializeToString()}
    for _ in range(random.randrange(20)):
        proposals, move = session.proposals(), random.choice(["accept"] * 5 + ["reject", "undo"])
        if move == "undo" and len(session.history) > min(states):
            session.undo()
            assert session.model.SerializeToString() == states[len(session.history)]
        elif proposals:
            (session.reject if move == "reject" else session.accept)(random.choice(proposals))
            states[len(session.history)] = session.model.SerializeToString()
    return {count: state for count, state in states.items() if count <= len(session.history)}


@fuzz(150)
@given(RANDOMS, OPTIONS)
def test_any_decisions_keep_the_results(random, options):
    model, feeds, tolerance = drawn(random)
    with wb.Session(model, check="off", **options) as session:
        decide_at_random(session, random)
        oracle.assert_stands_in(model, session.model, feeds, tolerance)
        session.run(progress=False)
        oracle.assert_stands_in(model, session.model, feeds, tolerance)
        assert session.proposals() == []


@fuzz(50)
@given(RANDOMS, OPTIONS)
def test_undo_and_replay_give_the_same_bytes(tmp_path_factory, random, options):
    model, _, _ = drawn(random)
    path = tmp_path_factory.getbasetemp() / "fuzz.json"
    with wb.Session(model, check="off", **options) as session:
        states = decide_at_random(session, random)
        session.save_trace(path)
        with wb.replay(model, path, check="off") as replayed:
            assert replayed.model.SerializeToString() == states[max(states)]
        for count in sorted(states, reverse=True):
            session.goto(count)
            assert session.model.SerializeToString() == states[count]
        session.goto(0)
        assert session.model == model


@fuzz(80)
@given(RANDOMS, OPTIONS)
def test_no_shipped_pass_fails_its_own_check(random, options):
    model, feeds, _ = drawn(random)
    with wb.Session(model, feeds=feeds, **options) as session:
        session.run(progress=False)
        assert [(step.proposal, step.check.reason) for step in session.history if not step.applied] == []


def test_the_graphs_reach_most_passes():
    fired = set()
    for seed in range(150):
        with wb.Session(random_model(Random(seed))[0], check="off", opset=24 if seed % 2 else None) as session:
            fired |= {step.proposal.pass_name for step in session.run(progress=False).steps}
    assert len(fired) >= 0.7 * len(PASSES)
