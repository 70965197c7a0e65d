"""Runs one job of one contender, and prints its time and the process's peak memory.

The clock starts after the imports, for every contender alike.
"""

import json
import resource
import sys
import time
from pathlib import Path


def peak_megabytes():
    # Linux carries ru_maxrss over from the parent, which holds all the benchmark's data.
    if (status := Path("/proc/self/status")).exists():
        return int(status.read_text().split("VmHWM:")[1].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def run(*jobs):
    """A job may be a generator, which yields once it is ready. Only what it does after that is timed."""
    job = next(job for job in jobs if job.__name__ == sys.argv[1])
    arguments = json.loads(sys.argv[2])
    started = time.perf_counter()
    for _ in job(**arguments) or ():
        started = time.perf_counter()
    print("\n" + json.dumps([time.perf_counter() - started, peak_megabytes()]))
