import subprocess
import sys


def run_bookshop(*arguments, answer="", **options):
    """The `bookshop` command, as a user runs it."""
    command = [sys.executable, "-m", "bookshop_local", *map(str, arguments)]
    return subprocess.run(command, input=answer, capture_output=True, text=True, **options)
