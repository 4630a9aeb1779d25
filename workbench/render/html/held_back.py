"""Words the sites that are held back for readers who work in Python, where the options are keywords."""

from __future__ import annotations

import re

from workbench.session.explain.explanation import Explanation
from workbench.session.explain.held_back import Row, held_back_rows

_KEYWORDS = {r"--opset (\d+)": r"`opset=\1`", r"--target (\w+)": r'`target="\1"`', "--freeze": "`freeze=True`"}


def in_python(explanation: Explanation) -> list[Row]:
    """Return the rows with `Session`'s keywords for their flags. Those that an option frees come first."""

    def reworded(row: Row) -> Row:
        flags = row.flags
        for flag, keyword in _KEYWORDS.items():
            flags = re.sub(flag, keyword, flags)
        return row._replace(cause=row.cause.replace("_", " "), flags=flags)

    return sorted(map(reworded, held_back_rows(explanation)), key=lambda row: not row.flags)
