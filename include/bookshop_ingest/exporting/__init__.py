"""Sending a table on, as Parquet."""
