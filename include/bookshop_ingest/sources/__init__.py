"""Files and APIs, read as batches. Nothing here knows of a table or of PostgreSQL."""
