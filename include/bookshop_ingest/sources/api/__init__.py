"""Requests, paging and exports: from a shop's API to records."""
