"""Deciding what to do with each file, from a listing and the log of deliveries. Nothing here reads or writes."""
