"""Adding every row, for a table with no key."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from bookshop_ingest.common.errors import Doubt, Refusal
from bookshop_ingest.common.questions import Question
from bookshop_ingest.contract.table import LOAD_ID, Table
from bookshop_ingest.ledger.loads import ModeName
from bookshop_ingest.load.modes.base import AlreadyThere, Changes, Mode, check_loss
from bookshop_ingest.load.staged import StagedRows
from bookshop_ingest.planning.repeats import IS_A_RESEND
from bookshop_ingest.postgres import comparing, writing
from bookshop_ingest.postgres.writing import WriteResult


@dataclass(frozen=True)
class EarlierRows:
    """The appended rows that a correction or a reload takes the place of.

    :param count: how many of them the table should have
    :param are_unstamped: a delivery was taken to be in the table already, so no row names its load
    :param are_corrected: they are another delivery's, and not only the same one's from before it was reloaded
    """

    load_ids: Sequence[int]
    count: int
    are_unstamped: bool
    are_corrected: bool


@dataclass(frozen=True, kw_only=True)
class Append(Mode):
    """Adds every row.

    :param known_loads: if the table may hold these rows though the ledger does not know, a query for its loads
    """

    name: ClassVar[ModeName] = ModeName.APPEND
    replaces: EarlierRows | None = None
    known_loads: str | None = None

    def can_meet_nothing(self, table: Table, *, is_empty: bool) -> bool:
        # After a COPY, the rows that a load leaves as its sign are sought at the end of a single table.
        return not (self.replaces or self.known_loads) and (is_empty or not table.is_partitioned)

    def apply(self, staged: StagedRows) -> Changes:
        staged.remove_faults()
        if self.known_loads and (present := comparing.count_present(staged.stage, self.known_loads)):
            _refuse_rows_from_no_load(staged, present)
        removal = _delete_replaced(staged, self.replaces) if self.replaces else None
        return append(staged).with_removal(removal)


def append(staged: StagedRows) -> Changes:
    new_rows = writing.append(staged.stage)
    return Changes(inserted=new_rows.rows, new_rows=new_rows)


def _refuse_rows_from_no_load(staged: StagedRows, present: int) -> None:
    if present == staged.count and staged.options.on_repeat == "skip":
        raise AlreadyThere(f"The rows of {staged.name} are in the table already")
    problem = (
        f"{present:,} of the {staged.count:,} rows of {staged.name} are in {staged.table.name} already, "
        "from no load that the ledger knows"
    )
    if present < staged.count:
        staged.ask(Doubt(Question.REPEAT, f"{problem}; list it in skip= if the file has been loaded", answers=()))
    else:
        # A standing on_repeat="load" is about the sender. It must not double a table whose ledger is lost.
        staged.ask(Doubt(Question.REPEAT, problem, answers=[IS_A_RESEND]))


def _delete_replaced(staged: StagedRows, earlier: EarlierRows) -> WriteResult:
    """Delete the rows that this delivery replaces, or refuse if they cannot be told from others."""
    stage, read = staged.stage, staged.checker.read
    if not stage.stamp or earlier.are_unstamped:
        raise _cannot_tell_earlier_rows(staged)
    removal = writing.delete_rows_of(stage, earlier.load_ids, staged.keep)
    # A load stamps all of its rows or none. So if any were found, the others have been purged, and need no replacing.
    if earlier.count and not removal.rows and comparing.has_unstamped_rows(stage):
        raise _cannot_tell_earlier_rows(staged)
    if earlier.are_corrected:
        check_loss(
            staged,
            f"{staged.name} would replace {removal.rows:,} rows with {read:,}",
            removal.rows - read,
            removal.rows,
        )
    return removal


def _cannot_tell_earlier_rows(staged: StagedRows) -> Refusal:
    first = "" if staged.stage.stamp else f"add the column `{LOAD_ID} bigint` and "
    return Refusal(
        f"{staged.name} cannot replace its earlier rows, as {LOAD_ID} in {staged.table.name} does not say which they "
        f"are; {first}truncate the table, which loads every file again, or pass replace_by="
    )
