"""Lets records and sessions display themselves. It imports the views late, so that batch use loads none of them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from workbench.session.session import Session


class Shown:
    """A base class for records that notebooks show as static HTML."""

    def _repr_html_(self) -> str | None:
        from workbench.render import dispatch

        return dispatch.to_html(self)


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
