"""The one door from records to their displays. It imports late, so that batch use loads none of them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from workbench.session.session import Session


class Shown:
    """A record with a static picture in notebooks."""

    def _repr_html_(self) -> str | None:
        from workbench.render import dispatch

        return dispatch.to_html(self)


def live(session: Session) -> Any:
    """The MIME bundle of a live view, with a static one for readers without a kernel."""
    from workbench.widgets.mime_bundle import bundle

    return bundle(session)


def text(subject: object) -> str:
    from workbench.render import dispatch

    return dispatch.to_text(subject)


def report(session: Session) -> str:
    from workbench.render.html.report import to_report

    return to_report(session)
