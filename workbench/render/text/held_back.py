"""Words the sites that are held back for readers who work in Python, where the options are keywords."""

from __future__ import annotations

import re

from workbench.rules.blockers import Kind
from workbench.session.engine import Engine
from workbench.session.explain.explanation import Explanation, Site
from workbench.session.explain.held_back import Row, held_back_rows
from workbench.session.history import Decision

_KEYWORDS = {r"--opset (\d+)": r"`opset=\1`", r"--target (\w+)": r'`target="\1"`', "--freeze": "`freeze=True`"}


def held_back_in_python(engine: Engine) -> list[Row]:
    """Return a session's held-back sites, with keywords in place of flags. Those that the user can free come first."""
    explanation = engine.explainer.held_back()

    def has_failed(site: Site) -> bool:
        step = engine.history.mark(site.pass_name, site.anchor)
        is_closed = any(blocker.kind is Kind.REJECTED for blocker in site.blockers)
        return is_closed and step is not None and step.decision is not Decision.REJECT

    def reworded(row: Row) -> Row:
        flags = row.flags
        for flag, keyword in _KEYWORDS.items():
            flags = re.sub(flag, keyword, flags)
        return row._replace(cause=row.cause.replace("_", " "), flags=flags)

    # A site whose step was rolled back is closed as a rejected one is, though the user has not rejected it.
    failed = tuple(filter(has_failed, explanation))
    rows = held_back_rows(Explanation(tuple(site for site in explanation if site not in failed)))
    rows += [
        row._replace(cause=row.cause.replace(Kind.REJECTED, "failed its check"))
        for row in held_back_rows(Explanation(failed))
    ]
    return sorted(map(reworded, rows), key=lambda row: not row.can_be_freed)
