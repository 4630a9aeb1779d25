"""Other tools' rules and optimizers as passes."""
