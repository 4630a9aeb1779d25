"""`from_function(watch=...)` names the line at which a matcher gave up, and the cause."""

import functools
import linecache
import random
import re
import sys

import numpy as np
import onnx
import onnx_ir
import pytest

import workbench as wb
from tests import oracle
from tests.adapters import matchers
from tests.adapters.matchers import MATCHERS, planted

#: For each of onnxruntime's matchers: a line of its source, and the faults that this line refuses.
REFUSALS = {
    "gelu": {
        "if div is None:": "after d",
        'if len(children) != 1 or children[0].op_type != "Add":': "after e, reader of e",
        'if len(children) != 1 or children[0].op_type != "Mul":': "after s, reader of s, after p, reader of p",
        "if self.model.find_constant_input(div, 1.4142, delta=0.001) != 1:": "other root, swap d",
        "if not self.model.has_constant_input(add_after_erf, 1):": "other one",
        "if not self.model.has_constant_input(mul_half, 0.5):": "other half",
        "if not self.model.is_safe_to_fuse_nodes(": "reader of d",
    },
    "layer norm": {
        'if children[0].op_type != "Sub" or children[0].input[0] != root_input:': "after m, swap d",
        'if children[1].op_type != "Sub" or children[1].input[0] != root_input:': "reader of m",
        "if div_node is None:": "after d",
        "if parent_nodes is None:": "after p, after v, after e, after r, swap n, swap e, swap p",
        'if mul_node.op_type != "Mul":': "after n",
        'if last_add_node.op_type != "Add":': "after s",
        "if self.model.find_constant_input(pow_node, 2.0) != 1:": "other two",
        "if epsilon is None or epsilon <= 0 or epsilon > 1.0e-4:": "other eps",
        "if not self.model.is_safe_to_fuse_nodes(": "reader of d, reader of v, reader of n",
    },
    "attention": {
        "if q_nodes is None:": "after q0, after q1, after q2, after q",
        "if k_nodes is None:": "after k0, after k1, after k2, after k",
        "if v_nodes is None:": "after v0, after v1, after v2, after v",
        "if qk_nodes is None:": "after s0, after s1, after s, after p",
        "if qkv_nodes is not None:": "after o0, after o1, after o2, after o3, after o",
        "if not is_no_mask_attention and not is_transformers_5_no_mask and mask_nodes is None:": (
            "after m0, after m1, after m2, after m3, after m, swap m3"
        ),
    },
    "own": {
        line.strip(): found[1]
        for line in linecache.getlines(matchers.__file__)
        if (found := re.search(r"# refuses: ([\w, ]+\w)", line))
    },
}
ANCHORS = {"gelu": "at_e", "layer norm": "at_m", "attention": "at_y", "own": "at_t"}
FAULTS = [
    (matcher, fault, line)
    for matcher, lines in REFUSALS.items()
    for line, faults in lines.items()
    for fault in filter(None, faults.split(", "))
]


def explain(model, function, watch):
    return wb.Session(model, [wb.from_function(function, watch=watch)], check="off").explain()


def line_of(blocker):
    file, _, number = blocker.source.rpartition(":")
    return linecache.getline(file, int(number)).strip()


def blocker_for(matcher, fault, watch=None):
    model, function, watched = MATCHERS[matcher]
    found = explain(planted(model, fault, random.Random(f"{matcher} {fault}")), function, watch or watched)
    assert not found.ready
    (site,) = [site for site in found.blocked if site.anchor.label == ANCHORS[matcher]]
    (blocker,) = site.blockers
    return blocker


@pytest.mark.parametrize("matcher", MATCHERS)
def test_a_node_at_which_the_matcher_rewrote_is_no_blocked_site(matcher):
    model, function, watch = MATCHERS[matcher]
    session = wb.Session(model, [wb.from_function(function, watch=watch)])
    # The attention matcher is also called at the first norm, and has nothing to do there.
    assert [site.anchor.label for site in session.explain().blocked] == ["at_h"] * (matcher == "attention")
    (step,) = session.run().steps
    assert step.check.verdict == "pass" and session.node_count < session.nodes_before


@pytest.mark.parametrize(("matcher", "fault", "line"), FAULTS, ids=[f"{m}: {fault}" for m, fault, _ in FAULTS])
def test_a_planted_fault_is_traced_to_the_line_that_refuses_it(matcher, fault, line):
    assert line_of(blocker_for(matcher, fault)) == line


@pytest.mark.parametrize(
    ("matcher", "fault", "node", "says"),
    [
        (
            "attention",
            "after k2",
            "planted",
            r"`k_nodes is None`.*match_parent_path wanted Reshape and found \w+ at pl",
        ),
        # The second of its two paths is tried last, and stops earlier.
        ("attention", "after k0", "planted", r"match_parent_path wanted MatMul and found \w+ at planted \("),
        ("attention", "after m0", "planted", r"match_parent_paths wanted Unsqueeze and found \w+ at planted \("),
        ("attention", "other low", "at_y", r"`mul_val.item\(\) >= 0` is true: `mul_val.item\(\)` = 10000"),
        ("layer norm", "after d", "planted", r"wanted Div and found \w+ at planted"),
        ("layer norm", "swap e", "at_e", r"wanted ReduceMean and found no node there.*'eps'"),
        ("layer norm", "reader of v", "planted", r"`impacted_node` = \w+ planted"),
        ("gelu", "other root", "at_d", r"`value` = 1\.[4-8]\d+, `expected_value` = 1.4142, `delta` = 0.001"),
        ("own", "reader of t", "at_t", r"`readers` = \[Add at_gate, \w+ planted\]"),
        ("own", "after cube", "at_small", r"not to raise.*KeyError: 'cube'"),
    ],
)
def test_the_cause_is_followed_into_helpers(matcher, fault, node, says):
    blocker = blocker_for(matcher, fault)
    assert blocker.node == node and re.search(says, blocker.message), blocker.message


def test_of_several_ways_to_match_the_closest_is_reported_however_they_are_watched():
    gelu = matchers.FusionGelu
    lines = {
        blocker_for("gelu", "other half", watch).source
        for watch in (gelu, gelu.fuse, [gelu.fuse_1, gelu.fuse_2, gelu.fuse_3], functools.partial(gelu.fuse))
    }
    (source,) = lines
    code = gelu.fuse_1.__code__
    assert code.co_firstlineno < int(source.rpartition(":")[2]) < gelu.fuse_2.__code__.co_firstlineno


def test_a_site_that_got_further_has_more_evidence():
    model, function, watch = MATCHERS["attention"]
    sites = [
        next(s for s in explain(planted(model, fault, random.Random(0)), function, watch) if s.anchor.label == "at_y")
        for fault in ("after o2", "after v", "after p", "after k", "after m")
    ]
    evidence = [site.finding.evidence for site in sites]
    assert evidence == sorted(set(evidence))


def test_a_stock_export_fuses_once_the_named_cause_is_removed():
    path, feed = oracle.export("bert_ts")
    tool = wb.from_function(matchers.optimize_bert, watch=matchers.FusionAttention)
    session = wb.Session(path, ["reshape_target", tool])
    far, *_ = session.explain(tool).blocked
    assert line_of(far.blockers[0]).startswith("if q_num_heads <= 0") and far.blockers[0].at.op == "Concat"
    # The helper hands over to another, and the cause is there.
    assert re.search(r"_from_concat needed `isinstance\(num_heads.*`num_heads` = None", far.blockers[0].found)
    assert session.run().check.verdict == "pass" and oracle.census(session.model)["Attention"] == 2
    # The tool writes LayerNormalization at any opset, which onnxruntime runs and onnx's checker refuses.
    np.testing.assert_allclose(*(oracle.run(model, feed)[0] for model in (session.model, onnx.load(path))), atol=1e-4)


RELUS = oracle.parse("g (float[N] x) => (float[N] y) { [n] a = Neg(x) [r] b = Relu(a) [s] y = Relu(b) }")


def over_relus(decide):
    def tool(model):
        producers = {node.output[0]: node for node in model.graph.node}
        for node in [node for node in model.graph.node if node.op_type == "Relu"]:
            try:
                decide(node, producers[node.input[0]], model.graph)
            except (AssertionError, LookupError):
                continue

    return tool


def in_place(node, above, graph):
    if above.op_type == "Relu":  # here
        node.op_type = "Identity"


def asserting(node, above, graph):
    assert above.op_type == "Relu"  # here
    node.op_type = "Identity"


def raising(node, above, graph):
    if above.op_type not in ("Relu", "Abs"):  # here
        raise LookupError
    node.op_type = "Identity"


def by_cases(node, above, graph):
    match above.op_type:  # here
        case "Relu":
            node.op_type = "Identity"


def with_a_flag(node, above, graph):
    fits = above.op_type == "Relu"
    if not fits:  # here
        graph.doc_string += "missed"
        return
    node.op_type = "Identity"


def over_nothing(node, above, graph):
    for _ in [other for other in [above] if other.op_type == "Relu"]:  # here
        node.op_type = "Identity"


@pytest.mark.parametrize("decide", [in_place, asserting, raising, by_cases, with_a_flag, over_nothing])
def test_other_styles_of_matcher(decide):
    found = explain(RELUS, over_relus(decide), decide)
    (site,) = found.blocked
    assert site.anchor.label == "r" and line_of(site.blockers[0]).endswith("# here") and len(found.ready) == 1
    assert "Neg" in site.blockers[0].found


def test_a_search_that_fails_in_every_round_says_so():
    def named(graph, name):
        for other in graph.node:
            if other.name == name:
                return other
        return None

    def decide(node, above, graph):
        if named(graph, "missing") is None:
            return
        node.op_type = "Identity"

    site, _ = explain(RELUS, over_relus(decide), decide).blocked
    assert "`other.name == name` to be true in one of 3 rounds" in site.blockers[0].found


def test_a_matcher_on_onnx_ir_s_nodes():
    def is_second_relu(node):
        return node.inputs[0].producer().op_type == "Relu"

    def tool(model):
        for node in onnx_ir.from_proto(model).graph:
            if node.op_type == "Relu" and is_second_relu(node):
                model.graph.node[2].op_type = "Identity"

    (site,) = explain(RELUS, tool, is_second_relu).blocked
    assert site.anchor.label == "r" and "= 'Neg'" in site.blockers[0].found


def test_a_matcher_without_source_gets_no_line():
    namespace = {}
    exec("def decide(node, above, graph):\n    return False", namespace)
    sites = explain(RELUS, over_relus(namespace["decide"]), namespace["decide"]).blocked
    assert [(site.blockers[0].source, "no source" in site.blockers[0].found) for site in sites] == [(None, True)] * 2


@pytest.mark.parametrize("fails", [False, True])
def test_another_tracer_sees_the_matcher_and_stays_in_place(fails):
    def tool(model):
        over_relus(in_place)(model)
        assert not fails

    def tracer(frame, event, _):
        if frame.f_code is in_place.__code__:
            events.append(event)
            return tracer
        return None

    events, earlier, session = [], sys.gettrace(), wb.Session(RELUS, [wb.from_function(tool, watch=in_place)])
    sys.settrace(tracer)
    try:
        with pytest.raises(wb.RuleError) if fails else session:
            session.propose()
        now = sys.gettrace()
    finally:
        sys.settrace(earlier)
    assert now is tracer and events == ["call", "line", "return", "call", "line", "line", "return"]


def test_what_cannot_be_watched_is_refused():
    for watch in (len, "fuse", []):
        with pytest.raises(wb.RuleError, match="watch"):
            wb.from_function(print, watch=watch)
    tool = over_relus(in_place)
    with pytest.raises(wb.RuleError, match="never given a node"):
        explain(RELUS, tool, tool)
