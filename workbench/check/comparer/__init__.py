"""The one comparer: runs two programs on a feed, and adds the results up to a verdict. It runs in the worker."""
