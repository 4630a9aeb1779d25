"""For the authors of passes: assertions for pytest and for notebooks, and the loading of rule files."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from workbench.testing.assertions import (
        assert_blocked,
        assert_fires,
        assert_keeps_results,
        assert_not_refuted,
        exercise,
    )
    from workbench.testing.rule_files import passes_with

__all__ = ["assert_blocked", "assert_fires", "assert_keeps_results", "assert_not_refuted", "exercise", "passes_with"]


# Imported on first use, because the worker runs `search/rounds.py` and must start without onnx.
def __getattr__(name: str) -> Any:
    if name in __all__:
        module = "rule_files" if name == "passes_with" else "assertions"
        return getattr(import_module(f"workbench.testing.{module}"), name)
    raise AttributeError(f"module 'workbench.testing' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
