"""Finds the line of an author's file at which an error arose."""

from __future__ import annotations

import traceback


def line_in(error: BaseException | None, path: str) -> traceback.FrameSummary | None:
    """Return the innermost frame in a file, among those of an error and of the errors that caused it."""
    found = None
    while error is not None:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        found, error = frames[-1] if frames else found, error.__cause__
    return found
