"""Child processes that end when we do."""

from __future__ import annotations

import signal
import subprocess
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import psutil

from bookshop_local.errors import CommandError

T = TypeVar("T")


class Process:
    """A child in a session of its own, so that Ctrl-C reaches us alone and we stop things in order."""

    def __init__(self, name: str, command: Sequence[object], log: Path, **options: Any) -> None:
        self.name, self.log = name, log
        with log.open("ab") as output:
            self.popen = subprocess.Popen(
                list(map(str, command)),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                **options,
            )

    def check(self) -> None:
        """Raise an error with the end of its log if the process has stopped."""
        if self.popen.poll() is not None:
            raise self._failure()

    def finish(self) -> None:
        """Wait for the process to end, and raise an error with the end of its log if it fails."""
        try:
            if self.popen.wait():
                raise self._failure()
        finally:
            stop([self])

    def family(self) -> list[psutil.Process]:
        """The process and all its descendants, or nothing if it has ended."""
        with suppress(psutil.NoSuchProcess):
            if self.popen.poll() is None:
                parent = psutil.Process(self.popen.pid)
                return [parent, *parent.children(recursive=True)]
        return []

    def _failure(self) -> CommandError:
        ending = "\n".join(self.log.read_text(errors="replace").splitlines()[-25:])
        return CommandError(f"{self.name} stopped with code {self.popen.returncode}. Its log ends:\n{ending}")


def stop(processes: Iterable[Process], first_signal: int = signal.SIGTERM, patience: float = 5) -> None:
    """Ask each process to stop, and after `patience` seconds kill whatever is left of it and its descendants."""
    processes = list(processes)
    families = [member for process in processes for member in process.family()]
    deadline = time.monotonic() + patience
    try:
        for process in processes:
            process.popen.send_signal(first_signal)
        for process in processes:
            with suppress(subprocess.TimeoutExpired):
                process.popen.wait(max(deadline - time.monotonic(), 0))
    finally:  # This must run even if a second Ctrl-C cuts the wait short.
        for member in [*families, *(member for process in processes for member in process.family())]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        for process in processes:
            process.popen.wait()


def wait_until(condition: Callable[[], T | None], what: str, seconds: float = 120, interval: float = 0.1) -> T:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise CommandError(f"Waited {seconds:.0f} s for {what}, in vain.")
        time.sleep(interval)
    return result
