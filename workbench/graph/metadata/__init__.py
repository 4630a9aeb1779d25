"""What a graph says about its values by name, apart from its nodes: declared types and annotations."""
