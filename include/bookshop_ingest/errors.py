"""What can go wrong in a load.

* LoadError
  * Refusal: the input, the table or a setting is wrong, so a retry cannot help
    * EmptyFile
  * Outage: something was down or busy, so a retry may help
"""

from __future__ import annotations

from collections.abc import Iterable

from bookshop_ingest import limits


class LoadError(Exception):
    """A headline that says what and where, then details.

    Alerts and audit events carry the first line alone, so values and reply bodies go in the details.
    """

    def __init__(self, headline: str, *details: str) -> None:
        self.headline = " ".join(headline.splitlines())
        self.details = details
        self.load_id: int | None = None  # Set once the ledger has the failure.
        super().__init__("\n".join([self.headline, *details]))


class Refusal(LoadError):
    """The load was refused, and the table is as it was."""


class EmptyFile(Refusal):
    def __init__(self, source: str) -> None:
        super().__init__(f"{source} is empty; ask for the file again")


class Outage(LoadError):
    """The load could not finish, and the table is as it was."""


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
    values = list(values)
    rest = f" and {len(values) - limit} more" if len(values) > limit else ""
    return ", ".join(map(shown, values[:limit])) + rest
