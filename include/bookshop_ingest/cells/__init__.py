"""The data on its way from a source to a table: batches of cells, JSON records, and the names and paths in them."""
