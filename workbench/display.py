"""Lets records and sessions display themselves. It imports the views late, so that batch use loads none of them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import graphviz

    from workbench.session.session import Session


class Shown:
    """A base class for records that notebooks show as static HTML."""

    def _repr_html_(self) -> str | None:
        from workbench.render import dispatch

        return dispatch.to_html(self)


class Drawable:
    """A base class for what has a picture that can be taken elsewhere."""

    def to_graphviz(self) -> graphviz.Digraph:
        """Return the picture as a labelled graph, to restyle and render with Graphviz."""
        from workbench.render.pictures import figures

        return figures.figure(self).to_graphviz()

    def to_svg(self) -> str:
        """Return the picture as the text of an SVG file."""
        from workbench.render.pictures import figures

        return figures.figure(self).to_svg()


class Drawn(Shown, Drawable):
    """A base class for records that notebooks show, and that have a picture."""


def widget(session: Session) -> Any:
    from workbench.widgets.widget import Workbench

    return Workbench.of(session)


def show(session: Session) -> None:
    """Display the widget, and after it a static view that is kept current for readers who have no kernel."""
    from workbench.widgets.mime_bundle import show

    show(session)


def live(session: Session) -> Any:
    """Return the MIME bundle of the widget, with a static view for readers who have no kernel."""
    from workbench.widgets.mime_bundle import bundle

    return bundle(session)


def text(subject: object) -> str:
    from workbench.render import dispatch

    return dispatch.to_text(subject)


def report(session: Session) -> str:
    from workbench.render.html.report import to_report

    return to_report(session)
