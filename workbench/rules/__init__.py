"""The interface of a pass, the language in which rules are written, and the matcher."""
