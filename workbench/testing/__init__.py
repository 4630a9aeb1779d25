"""Assertions about a pass, for pytest and for notebook exercises."""

from workbench.testing.assertions import assert_blocked, assert_fires, exercise

__all__ = ["assert_blocked", "assert_fires", "exercise"]
