"""The Jupyter widget, which shows a Session and calls its methods when the user clicks."""
