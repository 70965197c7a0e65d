"""What one run of a feed has to say for itself."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import TypeAlias

from bookshop_ingest.common.receipt import Receipt, combine
from bookshop_ingest.load.destination import Tables

Bounds: TypeAlias = tuple[datetime | None, datetime | None]


class RunReport:
    """Gathers a run's receipts and notes. It is made before the run, so that its caller has it even after a failure.

    :param source: what the run is to read
    """

    def __init__(self, source: str) -> None:
        self.source = source
        self.receipts: list[Receipt] = []
        # Each refusal's headline, by a digest of what it is about.
        self.refusals: dict[str, str] = {}
        # This is None if the run failed before it had found its table.
        self.tables: Tables | None = None
        # The versions that the run's read has asked for. A feed of files has none.
        self.bounds: Bounds | None = None
        # For a mirrored table, the source's name for each of its columns.
        self.source_columns: Mapping[str, str] = {}
        # The day of each file that waits for it, by the file's name.
        self.waiting_files: Mapping[str, str] = {}
        # A deferred task leaves its run open, and takes it up again when it resumes.
        self.is_left_open = False
        self._notes: list[str] = []
        self._notes_of_last_load: Sequence[str] = ()
        self._looks_at: Callable[[str], bool] | None = None

    @property
    def receipt(self) -> Receipt:
        """The sum of the run's loads so far."""
        table_name = self.tables.name if self.tables else ""
        return combine(self.receipts, table=table_name, source=self.source, notes=self._notes)

    @property
    def receipt_for_log(self) -> Receipt:
        """The receipt without the notes that the last load had too, which would bury a new one."""
        receipt = self.receipt
        new = [note for note in receipt.notes if note not in self._notes_of_last_load]
        if repeated := len(receipt.notes) - len(new):
            new.append(f"Notes as at the last load, which the ledger has: {repeated}")
        return replace(receipt, notes=tuple(new))

    def has_looked_at(self, name: str, feed_location: str) -> bool:
        """Whether the run has seen what became of a source. With a template, it sees only that of the day or region."""
        if any(each.source == name for each in self.receipts):
            return True
        return self._looks_at(name) if self._looks_at else self.source in (name, feed_location)

    def add(self, *receipts: Receipt) -> None:
        self.receipts += receipts

    def note(self, *notes: str) -> None:
        self._notes += notes

    def note_refusal(self, subject: str, headline: str) -> None:
        self.refusals[subject] = headline

    def note_tables(self, tables: Tables) -> None:
        self.tables = tables

    def note_listing(self, url: str, looks_at: Callable[[str], bool]) -> None:
        """Say which prefix the run lists, once its store has given the full address, and which names that covers."""
        self.source, self._looks_at = url, looks_at

    def note_source_columns(self, names: Mapping[str, str]) -> None:
        self.source_columns = names

    def note_waiting_files(self, days: Mapping[str, str]) -> None:
        self.waiting_files = days

    def note_bounds(self, bounds: Bounds) -> None:
        self.bounds = bounds

    def note_last_loads_notes(self, notes: Sequence[str]) -> None:
        self._notes_of_last_load = notes

    def leave_open(self) -> None:
        self.is_left_open = True
