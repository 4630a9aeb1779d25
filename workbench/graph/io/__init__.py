"""Loads models from files, bytes or text, and saves them safely."""
