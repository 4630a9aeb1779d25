"""The groups of commands that `Actions` is made of."""
