"""Each hook turns one kind of connection into a client of the engine."""
