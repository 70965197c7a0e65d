"""Keeping a table fit to load: making it from its file, checking it for a restore, and keeping its history."""
