"""The three things that can be loaded: a file, one read of an API or a database, and rejects that return."""
