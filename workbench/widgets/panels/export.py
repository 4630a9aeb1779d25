"""The Export panel: saves files on the machine where the kernel runs, loads a trace, and starts over."""

from __future__ import annotations

import re
from pathlib import Path

from workbench.render.markup import Child, Markup, prose, tag
from workbench.widgets.panels.controls import button, command
from workbench.widgets.pictured import pictured
from workbench.widgets.view import View


def _form(what: str, name: str, text: Child, enabled: bool = True, verb: str = "save") -> Child:
    field = tag("input", type="text", value=name, aria_label=f"File {'for the' if verb == 'save' else 'of a'} {what}")
    return tag(
        "div.wb-file",
        tag("h4", what.capitalize() if verb == "save" else "Load a trace", tag("span.wb-faint", text)),
        tag(
            "form.wb-group.wb-export",
            field,
            tag("button.wb-button", f"{verb.capitalize()} {what}", disabled=not enabled),
            **(command("save", what) if verb == "save" else command(verb)),
        ),
    )


def panel(view: View) -> Markup:
    # The name may come from inside the model, so remove anything that could point to another folder.
    stem = re.sub(r"[^\w-]+", "_", Path(view.session.name).stem)[:80] or "model"
    shown, journal, warning = pictured(view), view.engine.journal, view.engine.forced_warning
    nothing = "Show a site or a node first."
    has_piece = shown is not None and shown.piece is not None
    piece = f"Of {shown.text}: a small model, and its real inputs as .npz." if shown and has_piece else nothing
    picture = f"Of {shown.text}: .svg, or .gv for Graphviz." if shown else nothing
    kept = (
        ["Each decision is written to ", tag("code", str(journal.path))]
        if journal
        else prose("Decisions are lost with the kernel. Give the session `journal=` to keep them.")
    )
    return tag(
        "div.wb-scroll.wb-padded",
        _form(
            "model", f"{stem}.optimized.onnx", "It includes a step that failed." if warning else "The current model."
        ),
        _form("trace", f"{stem}.trace.json", prose("Every decision, for `wb.replay` and `workbench replay`.")),
        _form("report", f"{stem}.report.html", "One page with the steps, their checks, and the blocked sites."),
        _form("picture", f"{stem}.picture.svg", picture, shown is not None),
        _form("extract", f"{stem}.extract.onnx", piece, has_piece),
        _form("trace", f"{stem}.trace.json", "Of this model, or of another export of it.", verb="load"),
        tag("p.wb-faint", "Relative paths start from ", tag("code", str(Path.cwd()))),
        tag("h4", "Journal"),
        tag("p", kept),
        tag("div.wb-group", button("Start over", "start_over", disabled=not view.engine.history.timeline)),
    )
