"""The model as an indexed graph, the facts known about its values, and the patches that change it."""
