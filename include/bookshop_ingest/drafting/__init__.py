"""`describe`: drafting a table and a feed's entry from a sample of its source."""
