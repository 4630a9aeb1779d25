"""Shows what `refute` found as static HTML, with the counterexample drawn before and after the step."""

from __future__ import annotations

from workbench.render.html.inline import GREY, RED, badge, beside, faint, fold, line, table
from workbench.render.html.static import to_html
from workbench.render.markup import Child, Markup, tag
from workbench.render.pictures.records import proposal_svgs
from workbench.render.text.refutations import headline, mishaps, remarks, value_rows
from workbench.testing.search.refutation import Outcome, Refutation, graph_text

#: "not refuted" is not green, since it is no pass.
_COLOURS = {Outcome.REFUTED: RED, Outcome.NOT_REFUTED: "#0b62d0", Outcome.NEVER_FIRED: GREY}


def _source(text: str) -> Markup:
    return tag("pre", text, style="white-space:pre-wrap;margin:6px 0")


@to_html.register
def _refutation(found: Refutation) -> str:
    verdict = badge(found.verdict, _COLOURS[found.verdict])
    parts: list[Child] = [line(tag("b", found.pass_name), " ", verdict, " ", headline(found))]
    if found.model is None or found.proposal is None:
        parts += [line(faint(text)) for text in remarks(found)]
    else:
        first, *others = remarks(found)
        before, after = proposal_svgs(found.proposal)
        rows = ((role, tag("code", name), kind, tag("code", data)) for role, name, kind, data in value_rows(found))
        parts += [line(tag("b", first)), [line(text) for text in others], beside(Before=before, After=after)]
        parts += [table(("", "value", "type", "elements"), rows)]
        parts += [found.target != "onnx" and line("This needs ", tag("code", f'target="{found.target}"'), ".")]
        parts += [fold("The graph", _source(graph_text(found.model))), fold("As a test", _source(found.to_test()))]
    parts += [fold(sentence, _source(graph_text(mishap.model))) for sentence, mishap in mishaps(found)]
    return tag("div", parts)
