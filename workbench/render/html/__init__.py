"""Shows records as HTML: static notebook displays, the report, and parts that the widget shares."""
