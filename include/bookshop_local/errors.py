"""The failure of a command."""


class CommandError(Exception):
    """A command cannot go on. The text names the cause and the remedy, and is all that the user sees."""
