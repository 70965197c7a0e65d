"""The loader: from batches to a PostgreSQL table and its ledger."""
