"""The live views: thin clients of a Session."""
