"""The shipped passes. Each file holds one family, and `catalogue` lists them in the order in which they run."""
