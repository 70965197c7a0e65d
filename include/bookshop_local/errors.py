"""The failure of a command."""


class CommandError(Exception):
    """Its text names the cause and the remedy, and is all that the user sees."""
