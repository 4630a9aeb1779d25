import math
from xml.etree import ElementTree

import pytest

import workbench as wb
from tests import oracle
from tests.graphs import chain
from tests.widgets.by_hand import words
from workbench import display
from workbench.graph.io.load import load
from workbench.ort.profiling.costs import Costs, Measure, byte_costs, error_costs
from workbench.ort.profiling.measuring import costs_of
from workbench.render.dispatch import to_html
from workbench.render.pictures.heat import coloured, cost_scenes
from workbench.render.pictures.overview import overview
from workbench.render.pictures.scopes import whole
from workbench.render.pictures.svg import to_svg
from workbench.session.session import engine_of


def scene_of(measure, amounts):
    model = load(chain(*["Neg"] * 4))
    return coloured(overview(whole(model.main), {}), Costs(measure, model, dict(enumerate(amounts)), ""))


def heats(scene):
    return [(box.heat, *box.lines) for box in scene.boxes if box.nodes]


def test_times_are_coloured_in_fifths_of_the_largest_and_the_legend_says_so():
    scene = scene_of(Measure.TIME, [0.01, 0.005, 0.001])
    assert heats(scene) == [(5, "10 ms, 62%"), (3, "5 ms, 31%"), (1, "1 ms, 6%"), (0,)]
    assert scene.scale.labels[1:] == ("≤ 2 ms", "≤ 4 ms", "≤ 6 ms", "≤ 8 ms", "> 8 ms")
    assert "> 8 ms" in ElementTree.fromstring(to_svg(scene)).itertext()


@pytest.mark.parametrize(
    ("errors", "expected"),
    [([0.2, 0.02, 5e-4], [5, 4, 2]), ([3e-7, 0, 1e-8], [1, 1, 1]), ([math.inf, 0, 0], [5, 1, 1])],
)
def test_errors_are_coloured_by_powers_of_ten_and_rounding_stays_pale(errors, expected):
    assert [heat for heat, *_ in heats(scene_of(Measure.ERROR, errors))] == [*expected, 0]


@pytest.mark.parametrize("measure", Measure)
@pytest.mark.parametrize("amounts", [[], [0, 0]])
def test_a_graph_without_costs_is_drawn_too(measure, amounts):
    scene = scene_of(measure, amounts)
    assert max(heat for heat, *_ in heats(scene)) == bool(amounts) < len(scene.scale.labels)


@pytest.mark.parametrize(("measure", "expected"), [(Measure.TIME, "3.00 s, 100%"), (Measure.ERROR, "200%")])
def test_a_stack_has_the_sum_of_times_and_the_largest_error_and_is_opened(measure, expected):
    model = load(wb.examples.tiny_gpt())
    first, second = [node.id for node in model.ordered() if node.label.startswith("/h.1/mlp/act/Mul")][:2]
    scenes = cost_scenes(Costs(measure, model, {first: 1.0, second: 2.0}, ""))
    assert [(box.title, box.lines[0]) for box in scenes["The whole model"].boxes if box.heat] == [("h.1", expected)]
    assert list(scenes)[1].startswith("Inside h.1")


def test_each_constant_counts_once_also_in_a_body():
    text = """g (float[2] x, bool c) => (float[2] y) <float[2] w = {1, 2}> {
        k = Constant<value = float {3}>() [first] a = Add(x, w) [again] b = Mul(a, w) [choice] y = If(c) <
        then_branch = t () => (float[2] p) { [inner] p = Mul(b, k) },
        else_branch = e () => (float[2] q) { q = Neg(b) }> }"""
    costs = byte_costs(model := load(oracle.parse(text)))
    found = {node.label: costs.of([node]) for node in model.nodes.values() if node.proto.name}
    assert found == {"first": 8, "again": None, "choice": 4, "inner": 4} and costs.total == 12


def scaled(factor):
    text = f"g (float[8] x) => (float[8] y) <float k = {{{factor}}}> {{ a = Sin(x) [scale] b = Mul(a, k) y = Tanh(b) }}"
    return oracle.parse(text)


def test_the_node_that_a_forced_step_spoiled_has_the_error_and_its_reader_has_none():
    session = wb.Session(scaled(1.0), [])
    session.edit("scale", lambda node: node.input * 1.2, force=True)
    costs = costs_of(engine_of(session), Measure.ERROR)
    assert {costs.model.nodes[key].op: round(error, 4) for key, error in costs.amounts.items()} == {
        "Sin": 0,
        "Mul": 0.2,
        "Tanh": 0,
    }
    page = words(display.report(session))
    assert all(f"The graph by {noun}" in page for noun in ("time", "added error", "bytes")) and "Mul 20%" in page


def test_the_second_model_of_a_diff_is_coloured_even_if_its_nodes_share_a_name():
    second = scaled(1.2)
    for node in second.graph.node:
        node.name = "same"
    costs = error_costs(load(second), wb.diff(scaled(1.0), second).error_survey)
    assert [node.op for node in costs.largest(5)] == ["Mul"]


def test_with_the_check_off_a_report_runs_nothing_and_says_so():
    page = words(display.report(wb.Session(scaled(1.0), [], check="off")))
    assert page.count("It was not measured, as the check is off") == 2 and "4 bytes, 100%" in page


def test_a_session_is_drawn_by_a_cost_and_its_static_view_shows_what_was_measured():
    session = wb.Session(scaled(1.0), [])
    assert "4 bytes" not in session.to_svg() and "The graph by" not in to_html(session)
    assert "4 bytes, 100%" in session.to_svg("bytes") and "cluster_key" in session.to_graphviz("bytes").source
    assert "The graph by bytes" in to_html(session)
    session.edit("scale", lambda node: node.input)
    assert "The graph by" not in to_html(session)
    with pytest.raises(wb.WorkbenchError, match="'time', 'error' or 'bytes'"):
        session.to_svg("speed")
