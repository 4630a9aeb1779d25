"""A progress bar for work that turns out to be long, in terminals and notebooks."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_SECONDS_BEFORE_SHOWING = 1.0

#: Takes how much is done, and what is going on.
Tick = Callable[[int, str], None]


@contextmanager
def progress_bar(unit: str, wanted: bool) -> Iterator[Tick]:
    """Yield a function that reports progress. The total is not known in advance, so the bar only counts."""
    visible = wanted and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    started = time.monotonic()
    bar: Any = None

    with ExitStack() as stack:

        def tick(done: int, text: str) -> None:
            nonlocal bar
            if visible and bar is None and time.monotonic() - started > _SECONDS_BEFORE_SHOWING:
                from tqdm.auto import tqdm

                bar = stack.enter_context(tqdm(unit=f" {unit}", leave=False))
            if bar is not None:
                bar.set_description_str(text, refresh=False)
                bar.update(done - bar.n)

        yield tick
