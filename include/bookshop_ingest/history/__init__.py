"""Deciding what to do with each file, from a listing and the table's history. Nothing here reads or writes anything."""
