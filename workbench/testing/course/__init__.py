"""What the notebooks of the course import: graphs from text, and the grading of their exercises."""

from workbench.testing.course.grading import grade
from workbench.testing.course.text import graph

__all__ = ["grade", "graph"]
