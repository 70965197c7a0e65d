"""Ties a person's confirmation of a repair to the preview that they were shown."""

from __future__ import annotations

from typing import Self

from bookshop_ingest.cells.contents import digest_of
from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.ledger.decisions import NamedLoad


class Report(str):
    """What a repair has done or, in a dry run, would do.

    :param fingerprint: changes with the text, and whenever the table has another load
    """

    fingerprint: str

    def __new__(cls, text: str, fingerprint: str = "") -> Self:
        report = super().__new__(cls, text)
        report.fingerprint = fingerprint
        return report


class OutdatedPreview(Refusal):
    """A repair was not made, as it is no longer the one that was confirmed.

    :param fresh: what it would do now
    """

    def __init__(self, table: str, fresh: Report) -> None:
        problem = f"{table} has changed since the preview, so nothing was done; confirm what would happen now"
        super().__init__(problem, *fresh.splitlines())
        self.fresh = fresh


def as_confirmed(text: str, named: NamedLoad, confirms: str | None) -> Report:
    """A repair's report. Call it within the repair's transaction, which a refusal then rolls back.

    :param confirms: the fingerprint of the preview that was confirmed, if one was shown
    """
    report = Report(text, digest_of([text, str(named.load_id), str(named.tables_last_load)]))
    if confirms and confirms != report.fingerprint:
        raise OutdatedPreview(named.table_name, report)
    return report
