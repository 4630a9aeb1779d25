"""However a matcher is written and run, `watch=` names the line that refused or none, and loses no refusal."""

import linecache
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest

import workbench as wb
from tests import oracle
from tests.adapters import matchers


def chain(first="Neg", second="Abs"):
    """Return a graph. The matchers here turn Relu(Abs(Neg(x))) into Abs(x)."""
    nodes = f"[n] a = {first}(x) [ab] b = {second}(a) [r] c = Relu(b) [last] y = Cos(c)"
    return oracle.parse(f"g (float[4] x) => (float[4] y) {{ {nodes} }}")


def above(graph, node):
    return next(other for other in graph.node if node.input[0] in other.output)


def rewrite(graph, relu):
    second = above(graph, relu)
    first = above(graph, second)
    relu.op_type, relu.input[0] = "Abs", first.input[0]
    graph.node.remove(first)
    graph.node.remove(second)


def at_relus(matcher):
    def tool(model):
        bodies = [item.g for node in model.graph.node for item in node.attribute if item.HasField("g")]
        for graph in (model.graph, *bodies):
            for relu in [node for node in graph.node if node.op_type == "Relu"]:
                matcher(graph, relu)

    return tool


def explain(model, tool, watch):
    return wb.Session(model, [wb.from_function(tool, watch=watch)], check="off").explain()


def line_of(blocker):
    file, _, number = blocker.source.rpartition(":")
    return linecache.getline(file, int(number))


def plain(graph, relu):
    second = above(graph, relu)
    if second.op_type != "Abs":  # refuses Exp
        return
    if above(graph, second).op_type != "Neg":  # refuses Sin
        return
    rewrite(graph, relu)


def for_else(graph, relu):
    node = relu
    for wanted in ("Abs", "Neg"):
        node = above(graph, node)
        if node.op_type != wanted:  # refuses Exp Sin
            break
    else:
        rewrite(graph, relu)


def continuing(graph, relu):
    node = relu
    for wanted in ("Abs", "Neg"):
        node = above(graph, node)
        if node.op_type == wanted:  # refuses Exp Sin
            continue
        return
    rewrite(graph, relu)


def keeping_names(graph, relu, unnamed=None):
    second = above(graph, relu)
    if second.op_type != "Abs" or above(graph, second).op_type != "Neg":  # refuses Exp Sin
        if second.name:
            return
        unnamed.append(second.op_type)
        return
    rewrite(graph, relu)


def flag(graph, relu):
    ok, second = True, above(graph, relu)
    fits = True
    if second.op_type != "Abs":  # refuses Exp
        fits = False
    if above(graph, second).op_type != "Neg":  # refuses Sin
        fits = False
    if ok and fits:
        rewrite(graph, relu)


def flag_in_a_loop(graph, relu):
    node = relu
    ok = True
    for wanted in ("Abs", "Neg"):
        node = above(graph, node)
        if node.op_type != wanted:  # refuses Exp Sin
            ok = False
            break
    if not ok:
        return
    rewrite(graph, relu)


def reason(graph, relu):
    second, why = above(graph, relu), None
    if second.op_type != "Abs":  # refuses Exp
        why = "no Abs"
    elif above(graph, second).op_type != "Neg":  # refuses Sin
        why = "no Neg"
    else:
        rewrite(graph, relu)
    return why is None


def unrelated_test(graph, relu):
    second = above(graph, relu)
    if second.op_type == "Abs" and above(graph, second).op_type == "Neg":  # refuses Exp Sin
        rewrite(graph, relu)
    if len(graph.node) > 1000:
        graph.doc_string = "big"


def unrelated_return(graph, relu, stats=None):
    second = above(graph, relu)
    if second.op_type == "Abs" and above(graph, second).op_type == "Neg":  # refuses Exp Sin
        rewrite(graph, relu)
    if stats is None:
        return
    stats.append(1)


def cleanup(graph, relu, stats=None):
    try:
        with nullcontext():
            second = above(graph, relu)
            if second.op_type != "Abs":  # refuses Exp
                return
            assert above(graph, second).op_type == "Neg"  # refuses Sin
            rewrite(graph, relu)
    except AssertionError:
        return
    finally:
        if stats is not None:
            stats.append(relu.name)


def quiet(graph, relu, misses=None):
    second = above(graph, relu)
    if second.op_type != "Abs":  # refuses Exp
        if misses is None:
            return False
        misses.append(second.name)
        return False
    if above(graph, second).op_type != "Neg":  # refuses Sin
        if not misses:
            return None
        print("no Neg")
        return None
    rewrite(graph, relu)
    return True


def without_wraps(function):
    def wrapper(*arguments, **options):
        return function(*arguments, **options)

    return wrapper


STYLES = [
    *(plain, for_else, flag, flag_in_a_loop, reason, unrelated_test, unrelated_return, cleanup, quiet),
    *(continuing, keeping_names, without_wraps(plain)),
]


@pytest.mark.parametrize("matcher", STYLES)
def test_the_condition_that_refused_is_the_one_named(matcher):
    for model, op, node in ((chain(second="Exp"), "Exp", "ab"), (chain(first="Sin"), "Sin", "n")):
        ((blocker,),) = (site.blockers for site in explain(model, at_relus(matcher), matcher).blocked)
        assert op in line_of(blocker).partition("# refuses")[2] and op in blocker.found and blocker.node == node
    fused = explain(chain(), at_relus(matcher), matcher)
    assert fused.ready and not fused.blocked


def two_tests_of_the_node(graph, relu):
    if above(graph, above(graph, relu)).op_type == "Neg":
        second = above(graph, relu)
        first = above(graph, second)
        second.input[0] = first.input[0]
        graph.node.remove(first)
    if relu.doc_string:
        relu.doc_string = ""


def a_guard_after_the_decision(graph, relu):
    done = None
    if above(graph, above(graph, relu)).op_type == "Neg":
        done = rewrite(graph, relu)
    if not relu.doc_string:
        return None
    relu.doc_string = ""
    return done


@pytest.mark.parametrize("matcher", [two_tests_of_the_node, a_guard_after_the_decision])
def test_where_either_of_two_conditions_may_be_the_one_neither_is_blamed(matcher):
    (site,) = explain(chain("Sin"), at_relus(matcher), matcher).blocked
    (blocker,) = site.blockers
    assert blocker.source is None and all(text in blocker.found for text in ("not known", "'Neg'", "doc_string"))


def test_a_rewrite_that_leaves_its_anchor_alone_is_no_refusal():
    found = explain(chain(), at_relus(two_tests_of_the_node), two_tests_of_the_node)
    assert found.ready and not found.blocked


def then_rewritten(model):
    at_relus(plain)(model)
    model.graph.node[2].op_type = "Abs"


def renamed_first(model):
    relu, last = model.graph.node[2:]
    relu.name = relu.output[0] = last.input[0] = "other"
    at_relus(plain)(model)


def in_a_thread(model):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(at_relus(plain), model).result()


@pytest.mark.parametrize("tool", [then_rewritten, renamed_first, in_a_thread])
def test_a_refusal_is_kept_whatever_else_the_tool_does(tool):
    earlier = threading.gettrace()
    (site,) = explain(chain("Sin"), tool, plain).blocked
    assert site.anchor.label == "r" and "refuses Sin" in line_of(site.blockers[0]) and threading.gettrace() is earlier


def test_a_refusal_at_a_node_that_cannot_be_traced_back_says_so():
    def tool(model):
        copy = type(model).FromString(model.SerializeToString())
        for node in copy.graph.node:
            node.name, node.input[0], node.output[0] = "", f"p{node.input[0]}", f"p{node.output[0]}"
        at_relus(plain)(copy)

    ((blocker,),) = (site.blockers for site in explain(chain("Sin"), tool, plain).blocked)
    assert blocker.at is None and "refuses Sin" in line_of(blocker) and "cannot be traced" in blocker.found


def test_a_matcher_that_was_never_called_says_so():
    ((blocker,),) = (site.blockers for site in explain(chain("Sin"), at_relus(plain), flag).blocked)
    assert blocker.source is None and "expected a call of flag with a node, found none" in blocker.message


@pytest.mark.parametrize("ops", [("Neg", "Sin"), ("Sin", "Neg")])
def test_sibling_branches_with_the_same_names_are_told_apart(ops):
    one, other = (f"{op} () => (float[4] o) {{ a = {op}(x) b = Abs(a) o = Relu(b) }}" for op in ops)
    model = oracle.parse(
        f"g (float[4] x, bool c) => (float[4] y) {{ y = If(c) <then_branch = {one}, else_branch = {other}> }}"
    )
    (site,) = explain(model, at_relus(plain), plain).blocked
    assert site.blockers[0].at.op == "Sin" and site.anchor.graph is site.blockers[0].at.graph


def test_a_refusal_inside_a_base_class_is_followed_there():
    # The optimizer imports its fusions as top-level modules.
    from fusion_embedlayer import FusionEmbedLayerNormalization

    found = explain(oracle.export("bert_ts")[0], matchers.optimize_bert, FusionEmbedLayerNormalization)
    lines = [line_of(site.blockers[0]).strip() for site in found.blocked]
    assert len(lines) == 5 and "if two_gather is None:" in lines and not any("embed_node" in line for line in lines)


def test_a_matcher_that_adds_a_node_and_then_gives_up_has_refused():
    # At the first layer it adds a Cast of the mask before it finds that it cannot count the heads.
    found = explain(oracle.export("bert_ts")[0], matchers.optimize_bert, matchers.FusionAttention)
    assert sum("q_num_heads" in site.blockers[0].expected for site in found.blocked) == 2
