"""Shows any record as text or as HTML. Importing a module registers the kinds of record that it shows."""

import workbench.render.html.comparisons
import workbench.render.text.comparisons  # noqa: F401
from workbench.render.html.static import to_html
from workbench.render.text.records import to_text

__all__ = ["to_html", "to_text"]
