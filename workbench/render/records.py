"""Any record as text or as HTML. Importing a module registers the kinds of record that it shows."""

from workbench.render import comparisons, comparisons_html
from workbench.render.static import to_html
from workbench.render.text import to_text

__all__ = ["comparisons", "comparisons_html", "to_html", "to_text"]
