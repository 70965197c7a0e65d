"""What can go wrong in a load.

* LoadError
  * Refusal: the input, the table or a setting is wrong, so a retry cannot help
    * NoTable: a file, or a part of one, holds nothing that could be loaded
      * EmptyFile
    * NotFound
    * TooManyRejects
    * Doubt: it may be right all the same, which a person can say with `accept`
      * TableChanged
  * Outage: something was down or busy, so a retry may help
    * DiskFull
    * TableReset
"""

from __future__ import annotations

import errno
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import MappingProxyType
from typing import Self

from bookshop_ingest.common import limits
from bookshop_ingest.common.questions import Answer, Question


class LoadError(Exception):
    """A headline that says what and where, then details.

    Alerts, audit events and the ledger carry the first line alone, so values and reply bodies go in the details.
    """

    # Whether it concerns one file alone, so that a run can go on with the others.
    spares_other_files = False

    def __init__(self, headline: str, *details: str) -> None:
        self.headline = " ".join(headline.splitlines())
        self.details = details
        self.load_id: int | None = None  # Set once the ledger has the failure.
        super().__init__("\n".join([self.headline, *details]))

    def name_load(self, load_id: int) -> None:
        """Attach the id under which the ledger has recorded this error."""
        self.load_id = load_id

    def reword(self, headline: str, details: Sequence[str]) -> None:
        self.headline, self.details = headline, tuple(details)
        self.args = ("\n".join([headline, *details]),)


class Refusal(LoadError):
    """The load was refused, and the table is as it was."""

    spares_other_files = True
    # The options that would most likely get the file past, which `describe` tries out.
    suggestion: Mapping[str, object] = MappingProxyType({})

    def suggesting(self, **options: object) -> Self:
        self.suggestion = options
        return self


class Doubt(Refusal):
    """A refusal that rests on a guess, and so is a question. A person may overrule it with `accept`.

    :param problem: what was seen. The answers to the question are added to it.
    :param extent: how many rows are in question. An acceptance covers no more than the person was shown.
    :param answers: those of the question's answers that fit this case, if not all do
    """

    def __init__(
        self, question: Question, problem: str, *details: str, extent: int = 0, answers: Sequence[Answer] | None = None
    ) -> None:
        self.question, self.extent = question, extent
        self.answers = question.answers if answers is None else answers
        if self.answers:
            problem += "; pass " + ", or ".join(f"{each.as_arguments} if {each.if_so}" for each in self.answers)
            lines = (f"    {each.as_entry_line}  # if {each.if_so}" for each in self.answers)
            details = (*details, "To settle it for good, add the line that is true to the feed's entry:", *lines)
        super().__init__(problem, *details)

    def name_load(self, load_id: int) -> None:
        super().name_load(load_id)
        self.reword(f"{self.headline}. {self._how_to_accept(load_id)}", self.details)

    def _how_to_accept(self, load_id: int) -> str:
        return f"If it is right, `accept {load_id}` lets it past"


class TableChanged(Doubt):
    """A table is not as its last load left it.

    :param findings: a code for each thing that the check has found, by which an answer is tied to this refusal
    """

    def __init__(self, headline: str, findings: Sequence[str]) -> None:
        super().__init__(Question.TABLE_CHANGED, headline)
        self.findings = findings

    def _how_to_accept(self, load_id: int) -> str:
        return (
            f"If it was changed on purpose, `accept {load_id}` goes on from here. "
            f"If it was restored, `accept {load_id} --restored` loads again what is missing"
        )


class TooManyRejects(Refusal):
    """More rows were rejected than `max_rejected` allows.

    :param has_stopped: the source was not read to its end, so it may have more of them
    """

    def __init__(self, headline: str, *details: str, has_stopped: bool) -> None:
        super().__init__(headline, *details)
        self.has_stopped = has_stopped


class NoTable(Refusal):
    """A file, or a part of one, holds no table. Such a part is passed over if another part fits."""


class EmptyFile(NoTable):
    def __init__(self, source: str) -> None:
        remedy = "ask for the file again, or pass allow_empty=True if that means that there was nothing to report"
        super().__init__(f"{source} is empty; {remedy}")


class NotFound(Refusal):
    """A store has no such file or folder."""


class Outage(LoadError):
    """The load could not finish, and the table is as it was."""


class DiskFull(Outage):
    """A file does not fit on the local disk. The run goes on, as a smaller file may still fit."""

    spares_other_files = True


class TableReset(Outage):
    """The table lost rows while its source was read, so the read began in the wrong place."""


@contextmanager
def room_on_disk(source: str) -> Iterator[None]:
    """Raise `DiskFull` in place of the system's error for a full disk."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise DiskFull(f"{source} does not fit in the temporary folder; free some space, or set TMPDIR") from None


def row_too_long(where: str) -> Refusal:
    return Refusal(
        f"{where}: a row is longer than the limit of {limits.ROW_BYTES // limits.MIB} MiB; "
        "look for an unclosed quote, missing line ends or one huge value"
    )


def shown(value: object, limit: int = 80) -> str:
    """A value as an error shows it: quoted, on one line, and short."""
    text = "" if value is None else str(value)
    printable = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text[:limit])
    return f'"{printable}{"…" if len(text) > limit else ""}"'


def listed(values: Iterable[object], limit: int = 40) -> str:
    """Several values as an error shows them."""
    values = list(values)
    rest = f" and {len(values) - limit} more" if len(values) > limit else ""
    return ", ".join(map(shown, values[:limit])) + rest
