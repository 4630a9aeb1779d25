"""Draws graphs, proposals and patterns as SVG, with Graphviz for the layout."""
