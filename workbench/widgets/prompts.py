"""The questions that the widget asks before something is lost, and the ways on that it offers."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from workbench.session.trace.decisions import Recorded


@dataclass(frozen=True)
class Way:
    """A button that offers a way on: its label, and the command that it sends."""

    label: str
    command: str
    arguments: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Choice:
    label: str
    action: Callable[[], None]
    #: Whether something is lost by it.
    destroys: bool = False


@dataclass(frozen=True)
class Prompt:
    """A question. It lapses when the user does anything else, when the session changes, and at its deadline."""

    text: str
    choices: Sequence[Choice]
    grave: bool = False
    deadline: float = math.inf
    #: The decisions to list below the text.
    about: Sequence[Recorded] = ()
    #: An answer names the question that it is for.
    serial: int = field(default_factory=itertools.count().__next__)

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()
