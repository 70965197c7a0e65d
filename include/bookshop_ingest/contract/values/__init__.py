"""Checking a column of text against its type. A value is stored exactly or rejected."""
