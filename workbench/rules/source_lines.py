"""Finds the line of a guard or a visitor that gave its answer."""

from __future__ import annotations

import dis
import linecache
import sys
from collections.abc import Callable
from functools import cache, lru_cache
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


@cache
def expectation(guard: Callable[..., object]) -> str:
    """Return what a guard expects, in words: the start of its docstring, or its name, or a lambda's body."""
    if guard.__doc__ or guard.__name__ != "<lambda>":
        text = " ".join((guard.__doc__ or guard.__name__.replace("_", " ")).split("\n\n")[0].split()).rstrip(".")
        return text if text[1:2].isupper() else text[:1].lower() + text[1:]
    spans = [span for span in guard.__code__.co_positions() if span[0] == span[1] and span[0] and span[2] != span[3]]
    line = linecache.getline(guard.__code__.co_filename, spans[0][0] or 0).encode() if spans else b""
    if not line or len({span[0] for span in spans}) > 1:
        return "the rule's guard to hold"
    return line[min(span[2] or 0 for span in spans) : max(span[3] or 0 for span in spans)].decode(errors="replace")
