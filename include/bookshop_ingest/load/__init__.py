"""One run of a feed, and each of its loads. `loader.load` is the place to start reading."""
