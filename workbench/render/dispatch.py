"""Exports `to_text` and `to_html`, after importing the modules that register each kind of record with them."""

import workbench.render.html.attempts
import workbench.render.html.comparisons
import workbench.render.html.profiles
import workbench.render.html.refutations
import workbench.render.text.attempts
import workbench.render.text.comparisons
import workbench.render.text.profiles  # noqa: F401
from workbench.render.html.static import to_html
from workbench.render.text.records import to_text

__all__ = ["to_html", "to_text"]
