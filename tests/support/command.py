import subprocess
import sys

COMMAND = [sys.executable, "-m", "bookshop_local"]


def run_bookshop(*arguments, answer="", **options):
    """The `bookshop` command, as a user runs it."""
    return subprocess.run([*COMMAND, *map(str, arguments)], input=answer, capture_output=True, text=True, **options)
