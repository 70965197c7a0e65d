"""Exporting a table of the warehouse to S3 as Parquet."""
