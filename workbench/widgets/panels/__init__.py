"""The panels of the widget. Each is a function that turns a View into HTML."""
