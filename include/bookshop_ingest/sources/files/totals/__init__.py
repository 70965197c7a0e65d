"""Rows that speak of the other rows: totals, footers, and the control rows that a feed declares."""
