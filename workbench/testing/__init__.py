"""Assertions about a pass, for pytest and for notebook exercises."""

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

__all__ = ["assert_blocked", "assert_fires", "assert_keeps_results", "assert_not_refuted", "exercise"]


# Imported on first use, because the worker runs `search/rounds.py` and must start without onnx.
def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(import_module("workbench.testing.assertions"), name)
    raise AttributeError(f"module 'workbench.testing' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
