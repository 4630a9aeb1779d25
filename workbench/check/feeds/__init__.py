"""The one source of inputs for every check: the user's feeds, made-up ones, and variations of both."""
