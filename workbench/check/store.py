"""Keeps each model's activations and reference outputs in the worker between calls."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from workbench.check.feeds.variations import Feed
from workbench.worker.execute import Compiled, Program, cause

#: For each model: a value's activation on each sample.
activations: defaultdict[int, dict[Hashable, list[Any]]] = defaultdict(dict)
#: For each model: the outputs of a snapshot on a sample.
references: defaultdict[int, dict[Hashable, list[Any]]] = defaultdict(dict)


def forget(owner: int) -> None:
    activations.pop(owner, None)
    references.pop(owner, None)


def first_that_run(
    owner: int, original: Program, candidates: Sequence[Sequence[Feed]], key: Hashable
) -> tuple[list[Feed], str]:
    """Return from each list of candidates the first on which the program runs, and the cause of the first failure.

    The outputs on the nth feed that is returned are kept under `(key, n)`.
    """
    run, chosen, why = Compiled(original), list[Feed](), ""
    references.pop(owner, None)
    for ladder in candidates:
        for feed in ladder:
            try:
                references[owner][key, len(chosen)] = run(feed)
            except Exception as error:
                why = why or cause(error)
            else:
                chosen.append(feed)
                break
    return chosen, why


def capture(owner: int, program: Program, keys: Sequence[Hashable], feeds: Sequence[Feed]) -> list[str]:
    """Keep the program's outputs on each feed. Return the dtype of each, or "" for one that is not a tensor."""
    activations.pop(owner, None)
    run = Compiled(program)
    columns = list(zip(*(run(feed) for feed in feeds)))
    activations[owner] = {key: list(column) for key, column in zip(keys, columns)}
    return [column[0].dtype.str if isinstance(column[0], np.ndarray) else "" for column in columns]


def activation(owner: int, key: Hashable) -> Any:
    return activations[owner][key][0]
