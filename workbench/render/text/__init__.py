"""Shows records as aligned text, for terminals and for `repr`."""
