"""The record in which `refute` answers."""

from __future__ import annotations

import enum
import keyword
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import ModelProto, printer

from workbench import display
from workbench.errors import WorkbenchError
from workbench.rules.findings import Proposal


class Outcome(enum.StrEnum):
    REFUTED = "refuted"
    NOT_REFUTED = "not refuted"
    NEVER_FIRED = "never fired"


@dataclass(frozen=True)
class Mishap:
    """Something other than a wrong result that happened on some graphs, with the smallest of them."""

    count: int
    message: str
    model: ModelProto


@dataclass(frozen=True, repr=False, eq=False)
class Refutation(display.Shown):
    """What a search for a counterexample found. "not refuted" means only that none of the graphs tried was one."""

    pass_name: str
    verdict: Outcome
    #: How many different valid graphs the search tried, and on how many of them the pass fired.
    tried: int
    fired: int
    #: On how many of those no input could have shown a difference.
    unchecked: int = 0
    #: What differed among the graphs on which it fired.
    varied: tuple[str, ...] = ()
    #: The graphs on which the pass raised an exception, on which onnxruntime crashed, and on which a pass that says
    #: it is exact moved a result within the tolerance.
    raised: Mishap | None = None
    crashed: Mishap | None = None
    inexact: Mishap | None = None

    # The rest describes the counterexample.
    model: ModelProto | None = None
    feeds: dict[str, Any] | None = None
    target: str = "onnx"
    proposal: Proposal | None = None
    reason: str = ""
    #: Each output before and after the step. `after` is empty if the new graph does not run.
    before: Mapping[str, Any] = field(default_factory=dict)
    after: Mapping[str, Any] = field(default_factory=dict)
    #: What sets it apart from the nearest graphs and inputs that pass, the most telling first.
    contrasts: Sequence[str] = ()
    is_shipped: bool = False

    @property
    def survived(self) -> bool:
        """Whether the pass was right on some graph, and on none was wrong, raised, or was less exact than it says."""
        is_clean = not (self.raised or self.inexact)
        return self.verdict is Outcome.NOT_REFUTED and self.fired > self.unchecked and is_clean

    def __repr__(self) -> str:
        return display.text(self)

    def to_test(self) -> str:
        """Return the source of a pytest test that fails until the pass holds back on this graph, or gets it right."""
        if self.model is None or self.feeds is None:
            raise WorkbenchError(f"There is no counterexample to make a test of: {self.pass_name} was {self.verdict}.")
        name = re.sub(r"\W", "_", self.pass_name, flags=re.ASCII)
        name = name if name.isidentifier() and not keyword.iskeyword(name) else f"rule_{name}"
        text = "\n".join(f"    {line}" for line in graph_text(self.model).splitlines())
        is_plain = '"""' not in text and "\\" not in text and text.replace("\n", "").isprintable()
        literal = f'"""\n{text}\n    """' if is_plain else repr(graph_text(self.model))
        feeds = "".join(f"        {key!r}: {_literal(data)},\n" for key, data in self.feeds.items())
        argument = repr(self.pass_name) if self.is_shipped else name
        target = f', target="{self.target}"' if self.target != "onnx" else ""
        return (
            "import numpy as np\n\nfrom workbench.testing import assert_keeps_results\n\n\n"
            f"def test_{name}_keeps_results():\n"
            f"    model = {literal}\n"
            f"    feeds = {{\n{feeds}    }}\n"
            f"    assert_keeps_results({argument}, model, feeds=feeds{target})\n"
        )

    def to_json(self) -> dict[str, Any]:
        mishaps = {"raised": self.raised, "crashed": self.crashed, "inexact": self.inexact}
        data: dict[str, Any] = {"pass": self.pass_name, "verdict": self.verdict, "tried": self.tried}
        data |= {"fired": self.fired, "unchecked": self.unchecked, "varied": list(self.varied)}
        data |= {
            key: each and {"count": each.count, "message": each.message, "model": graph_text(each.model)}
            for key, each in mishaps.items()
        }
        if self.model is None:
            return data | {"counterexample": None}
        arrays = {"feeds": self.feeds or {}, "before": self.before, "after": self.after}
        found = {key: {name: _plain(data) for name, data in named.items()} for key, named in arrays.items()}
        words = {"reason": self.reason, "contrasts": list(self.contrasts), "test": self.to_test()}
        return data | {"counterexample": {"model": graph_text(self.model), "target": self.target, **found, **words}}


def graph_text(model: ModelProto) -> str:
    """Return a model in ONNX text, with its header on one line."""
    header, _, rest = printer.to_text(model).partition("\n>\n")
    header = " ".join(header.split()).replace("< ", "<").replace('" : ', '": ')
    return "\n".join([f"{header}>", *(line.rstrip() for line in rest.strip().replace(" =  {", " = {").split("\n"))])


def _elements(data: Any) -> Any:
    """Return nested lists of the shortest numbers that give the array back, with text for NaN and infinities."""
    if isinstance(data, list) or np.ndim(data):
        return [_elements(item) for item in data]
    item = np.asarray(data)[()]
    if isinstance(item, np.floating):
        return float(str(item)) if np.isfinite(item) else str(item)
    return item.item() if isinstance(item, np.generic) else item


def _plain(data: Any) -> Any:
    if not isinstance(data, np.ndarray):
        return [_plain(item) for item in data] if isinstance(data, list) else str(data)
    return {"dtype": str(data.dtype), "shape": list(data.shape), "data": _elements(data.ravel())}


def _literal(data: Any) -> str:
    if isinstance(data, list):
        return f"[{', '.join(map(_literal, data))}]"
    return f'np.array({_elements(data)!r}, "{data.dtype}")' if data.size else f'np.zeros({data.shape}, "{data.dtype}")'
