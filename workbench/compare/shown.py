"""The way from this folder's records to their displays, which are loaded on first use."""

from __future__ import annotations

from importlib import import_module

from workbench import display


class Shown(display.Shown):
    def _repr_html_(self) -> str | None:
        import_module("workbench.render.comparisons_html")
        return super()._repr_html_()


def text(subject: object) -> str:
    import_module("workbench.render.comparisons")
    return display.text(subject)
