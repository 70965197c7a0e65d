"""The project's own feeds."""

import subprocess
import sys


def test_every_feed_fits_its_table_file():
    finished = subprocess.run([sys.executable, "-m", "bookshop_local", "check"], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
