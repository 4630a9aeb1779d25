"""The shipped passes, one family a file. `catalogue` has their order."""
