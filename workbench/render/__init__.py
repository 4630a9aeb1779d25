"""Pictures, text and HTML from records. Nothing here needs a kernel or changes a model."""
