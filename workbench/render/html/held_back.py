"""Words the sites that are held back for readers who work in Python, where the options are keywords."""

from __future__ import annotations

import re

from workbench.rules.blockers import Blocker, Kind
from workbench.session.explain.explanation import Explanation
from workbench.session.explain.held_back import Row, held_back_rows

_KEYWORDS = {r"--opset (\d+)": r"`opset=\1`", r"--target (\w+)": r'`target="\1"`', "--freeze": "`freeze=True`"}


def in_python(explanation: Explanation) -> list[Row]:
    """Return the rows with `Session`'s keywords for their flags. Those that the user can free come first."""

    def reworded(row: Row) -> Row:
        flags = row.flags
        for flag, keyword in _KEYWORDS.items():
            flags = re.sub(flag, keyword, flags)
        return row._replace(cause=row.cause.replace("_", " "), flags=flags)

    # A site whose step was rolled back is closed as a rejected one is, though the user has not rejected it.
    failed = tuple(site for site in explanation if any(map(_is_failure, site.blockers)))
    rows = held_back_rows(Explanation(tuple(site for site in explanation if site not in failed)))
    rows += [
        row._replace(cause=row.cause.replace(Kind.REJECTED, "failed its check"))
        for row in held_back_rows(Explanation(failed))
    ]
    return sorted(map(reworded, rows), key=lambda row: not row.can_be_freed)


def _is_failure(blocker: Blocker) -> bool:
    return blocker.kind is Kind.REJECTED and not blocker.found.startswith("a rejection")
