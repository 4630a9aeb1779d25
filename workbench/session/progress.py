"""A progress bar for runs that turn out to be long, in terminals and notebooks."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from workbench.session.history import History

_PATIENCE = 1.0


@contextmanager
def progress_bar(history: History, wanted: bool) -> Iterator[Callable[[], None]]:
    """Gives a function to call after each step. How many steps there will be is not known ahead."""
    visible = wanted and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    started, first = time.monotonic(), len(history.steps)
    bar: Any = None

    with ExitStack() as stack:

        def tick() -> None:
            nonlocal bar
            if visible and bar is None and time.monotonic() - started > _PATIENCE:
                from tqdm.auto import tqdm

                bar = stack.enter_context(tqdm(unit=" steps", leave=False))
            if bar is not None and history.steps:
                bar.set_description_str(
                    f"{history.steps[-1].pass_name}, {history.model.node_count} nodes", refresh=False
                )
                bar.update(len(history.steps) - first - bar.n)

        yield tick
