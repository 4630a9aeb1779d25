"""Reads the decisions of a file that is either a trace or a journal."""

from __future__ import annotations

import os

from workbench.check.verdict import Verdict
from workbench.graph.io.files import expanded
from workbench.rules.protocol import Target
from workbench.session.history import Decision
from workbench.session.trace.decisions import Recorded
from workbench.session.trace.format import is_journal
from workbench.session.trace.journal import Content
from workbench.session.trace.read import Trace


def read_decisions(path: str | os.PathLike[str]) -> list[Recorded]:
    """Return the decisions that were not undone. A target that was given as an option counts as the first of them."""
    if is_journal(path):
        content = Content(expanded(path))
        decisions, target = content.entries.decisions()[: content.position], content.settings.get("target")
    else:
        trace = Trace(path)
        decisions, target = trace.entries.decisions(), trace.settings.target
    switch = Recorded(0, Decision.RETARGET, "target", "target onnxruntime", None, False, Verdict.UNCHECKED)
    return [switch, *decisions] if target == Target.ONNXRUNTIME else decisions
