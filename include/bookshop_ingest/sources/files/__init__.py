"""Finding the table in a file: from bytes to batches."""
