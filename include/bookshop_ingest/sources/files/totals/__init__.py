"""Rows that summarise the other rows: totals, footers, and the control rows that a feed declares."""
