"""What a check has found, and how it tries things that may depend on each other."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from bookshop_ingest import LoadError
from bookshop_local.errors import CommandError

Item = TypeVar("Item")


@dataclass
class Findings:
    """The result of one part of a check.

    :param subject: what it has checked, in the plural, such as "Feeds"
    :param faults: each begins with the name of a thing that is not right
    :param notes: what could not be checked
    """

    subject: str
    checked: int = 0
    faults: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def failures_in_any_order(items: Iterable[Item], attempt: Callable[[Item], object]) -> list[tuple[Item, str]]:
    """Attempt each item, and return those that fail with their errors.

    One table may refer to another, so those that fail are tried again for as long as that helps.
    """
    waiting = list(items)
    while True:
        failures = []
        for item in waiting:
            try:
                attempt(item)
            except (LoadError, CommandError) as error:
                failures.append((item, str(error)))
        if len(failures) in (0, len(waiting)):
            return failures
        waiting = [item for item, _ in failures]
