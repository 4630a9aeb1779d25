"""The parts of the widget, each a function from a view to HTML."""
