import base64
import re
from xml.etree import ElementTree

import workbench as wb
from tests import oracle
from tests.conversions import half

BODY = "t = Mul(x, k) u = Tanh(t) p = Mul(t, t) v = Sqrt(p) y = Add(u, v)"
HOSTILE = "<b>&\x1b"


def model(k):
    result = oracle.parse(f"g (float[8,4] x) => (float[8,4] y) <float k = {{{k}}}> {{ {BODY} }}")
    result.graph.node[2].name = HOSTILE
    return result


def test_the_plot_marks_the_worst_node_and_keeps_its_name_as_text():
    result = wb.diff(model(300), half(model(360), keep_io_types=True), tolerance=0.01)
    page, text = result._repr_html_(), repr(result)
    assert HOSTILE not in page and "\x1b" not in text
    assert "1.2 times the right result" in text and "1.2 times the right result" in page
    plot = ElementTree.fromstring(base64.b64decode(re.search(r'base64,([^"]+)" alt="Added', page)[1]))
    assert {"<b>&\\x1b", "inf, NaN", "100%"} <= set(plot.itertext())
    *others, worst = (float(dot.get("cy")) for dot in plot.findall("{*}circle"))
    assert others and worst < min(others)


def test_a_model_that_passes_in_the_same_precision_is_not_ranked_for_display():
    result = wb.diff(
        model(2),
        oracle.parse("g (float[8,4] x) => (float[8,4] y) { t = Add(x, x) u = Tanh(t) v = Abs(t) y = Add(u, v) }"),
        tolerance=0.01,
    )
    assert result.regions and result.check.verdict == "pass"
    assert "dded" not in repr(result) and "float16" not in repr(result) and "error_survey" not in vars(result)
