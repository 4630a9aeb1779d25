"""The Export panel: saves the model, the trace or the report on the machine where the kernel runs."""

from __future__ import annotations

import re
from pathlib import Path

from workbench.render.markup import Markup, prose, tag
from workbench.widgets.panels.controls import command
from workbench.widgets.view import View

_FILES = (
    ("model", "optimized.onnx", "The current model."),
    ("trace", "trace.json", "Every decision, for `wb.replay` and `workbench replay`."),
    ("report", "report.html", "One page with the steps, their pictures and checks, and the blocked sites."),
)


def panel(view: View) -> Markup:
    # The name may come from inside the model, so remove anything that could point to another folder.
    stem = re.sub(r"[^\w-]+", "_", Path(view.session.name).stem)[:80] or "model"
    forms = (
        [
            tag("h4", what.capitalize(), tag("span.wb-faint", prose(text))),
            tag(
                "form.wb-group.wb-export",
                tag("input", type="text", value=f"{stem}.{ending}", aria_label=f"File for the {what}"),
                tag("button.wb-button", f"Save {what}"),
                **command("save", what),
            ),
        ]
        for what, ending, text in _FILES
    )
    return tag(
        "div.wb-scroll.wb-padded", forms, tag("p.wb-faint", "Relative paths start from ", tag("code", str(Path.cwd())))
    )
