"""Finds the line of a guard or a visitor that gave its answer."""

from __future__ import annotations

import dis
import sys
from collections.abc import Callable
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any


def returning_line(function: Callable[..., Any], call: Callable[[], object]) -> str | None:
    """Return "file.py:LINE" for the `return` that answers `call`, which calls the function.

    A function with several of them is called again and watched. Under a profiler, its first line has to do.
    """
    code = getattr(function, "__code__", None)
    if code is None:
        return None
    lines = list(_return_lines(code))
    if len(lines) != 1:
        lines = [code.co_firstlineno]

        def watch(frame: FrameType, event: str, _: object) -> None:
            if event == "return" and frame.f_code is code:
                lines.append(frame.f_lineno)

        if sys.getprofile() is None:
            sys.setprofile(watch)
            try:
                call()
            finally:
                sys.setprofile(None)
    return f"{code.co_filename}:{lines[-1]}"


@lru_cache(maxsize=1024)
def _return_lines(code: CodeType) -> frozenset[int]:
    returns = (step for step in dis.get_instructions(code) if step.opname.startswith("RETURN_"))
    return frozenset(step.positions.lineno for step in returns if step.positions and step.positions.lineno)
