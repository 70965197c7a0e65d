"""Each kind of feed: it joins a source to the load."""
