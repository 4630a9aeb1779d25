"""The model check, which runs two whole models."""
