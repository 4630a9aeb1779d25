"""Step through ONNX graph optimisation, one checked rewrite at a time."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from workbench.errors import FeedError, ModelError, RuleError, StaleError, TraceError, WorkbenchError

if TYPE_CHECKING:
    from workbench.adapters.functions import from_function
    from workbench.adapters.onnxscript_rules import from_onnxscript
    from workbench.compare.diff import diff
    from workbench.graph.nodes import UNKNOWN, Node
    from workbench.ort.analysis import runtime
    from workbench.ort.latency import latency
    from workbench.ort.profiling.profiler import profile
    from workbench.rules.blockers import Blocker
    from workbench.rules.findings import Proposal
    from workbench.rules.rewrite import Rewrite, rule
    from workbench.rules.terms import Constant, Scalar, either, like, op, together
    from workbench.rules.visit import visit
    from workbench.session.explain.explanation import Explanation
    from workbench.session.history import Step
    from workbench.session.replay import replay
    from workbench.session.session import Session
    from workbench.testing.search.refute import refute

# Imported on first use, so that the worker and `workbench --help` start without onnx.
_NAMES_BY_MODULE = {
    "compare.diff": ("diff",),
    "adapters.functions": ("from_function",),
    "adapters.onnxscript_rules": ("from_onnxscript",),
    "ort.analysis": ("runtime",),
    "ort.latency": ("latency",),
    "ort.profiling.profiler": ("profile",),
    "rules.rewrite": ("Rewrite", "rule"),
    "graph.nodes": ("UNKNOWN", "Node"),
    "rules.blockers": ("Blocker",),
    "rules.findings": ("Proposal",),
    "rules.terms": ("Constant", "Scalar", "either", "like", "op", "together"),
    "rules.visit": ("visit",),
    "session.explain.explanation": ("Explanation",),
    "session.history": ("Step",),
    "session.replay": ("replay",),
    "session.session": ("Session",),
    "testing.search.refute": ("refute",),
}

__all__ = [
    "UNKNOWN",
    "Blocker",
    "Constant",
    "Explanation",
    "FeedError",
    "ModelError",
    "Node",
    "Proposal",
    "Rewrite",
    "RuleError",
    "Scalar",
    "Session",
    "StaleError",
    "Step",
    "TraceError",
    "WorkbenchError",
    "diff",
    "either",
    "from_function",
    "from_onnxscript",
    "latency",
    "like",
    "op",
    "profile",
    "refute",
    "replay",
    "rule",
    "runtime",
    "together",
    "visit",
]


def __getattr__(name: str) -> Any:
    if name in ("examples", "testing"):
        return import_module(f"workbench.{name}")
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"workbench.{module}"), name)
    raise AttributeError(f"module 'workbench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
