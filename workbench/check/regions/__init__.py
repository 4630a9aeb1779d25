"""The region check, which runs only the changed nodes."""
