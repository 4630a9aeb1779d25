"""Small built-in models to try things on. Their weights are seeded noise, and nothing is downloaded."""

from workbench.examples.bert import tiny_bert
from workbench.examples.cnn import tiny_cnn
from workbench.examples.gpt import tiny_gpt

__all__ = ["tiny_bert", "tiny_cnn", "tiny_gpt"]
