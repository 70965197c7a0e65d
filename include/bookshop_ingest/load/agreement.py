"""Keeping the ledger true to its table, which others may empty, restore or purge."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, takewhile

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.contract.table import LOAD_ID, Table
from bookshop_ingest.postgres import witnesses
from bookshop_ingest.postgres.database import Connection
from bookshop_ingest.postgres.ledger import loads, tables
from bookshop_ingest.postgres.ledger.loads import PastLoad
from bookshop_ingest.postgres.witnesses import TableState


@dataclass(frozen=True)
class _Finding:
    """
    :param lost: the newest loads, up to the oldest whose rows are gone
    :param doubted: loads whose rows may be gone
    """

    lost: Sequence[PastLoad] = field(default_factory=list)
    doubted: Sequence[PastLoad] = field(default_factory=list)


def look_closer(connection: Connection, table: Table, table_id: int, state: TableState) -> str | None:
    """Find out which loads the table still holds, and have the others done again. Returns a note of any loss.

    This scans the table, so it is for when the cheap sign is gone. It needs the table's lock.
    """
    if state.is_empty:
        tables.forget_loads(connection, table_id)
        tables.note_count(connection, table_id, 0, has_unknown_rows=False)
        return None

    past = loads.standing(connection, table_id)
    rows, highest_id = witnesses.count_rows(connection, table)
    if highest_id is not None:
        loads.keep_ids_above(connection, highest_id)
    sign_can_vouch = (past and past[0].deleted) or highest_id is None
    if sign_can_vouch and witnesses.has_row_by_last_writer(connection, table, table_id):
        finding = _Finding()
    elif highest_id is not None:
        finding = _by_load_id(past, highest_id)
    elif table.key and all(load.witness is None or load.witness.is_keyed for load in past):
        finding = _by_keys(past, _present(connection, table, past))
    else:
        finding = _by_count(table, past, _present(connection, table, past), rows - state.other_rows)

    lost = [load.load_id for load in finding.lost if load.wrote_rows]
    void = [load.load_id for load in finding.lost if not load.wrote_rows]
    tables.mark_lost(connection, table_id, lost, void, [load.load_id for load in finding.doubted])
    other_rows = rows - sum(load.inserted - load.deleted for load in past[len(finding.lost) :])
    # A ledger that is new to the table, or was itself restored, may have missed some of its loads.
    may_have_missed = not past or not state.is_same_ledger
    has_more = other_rows > state.other_rows or (highest_id or 0) > max((load.load_id for load in past), default=0)
    tables.note_count(connection, table_id, other_rows, has_unknown_rows=may_have_missed and has_more)
    witnesses.renew_sign(connection, table, table_id, newest=True)
    if not lost:
        return None
    return (
        f"The table has lost the rows of its last {len(lost):,} loads, as after a restore. Its feeds load them again; "
        "run any backfills and hooks among them again yourself"
    )


def _by_load_id(past: Sequence[PastLoad], highest_id: int) -> _Finding:
    """Only a later load overwrites a row, so the last load that wrote any must still have some."""
    return _settle(list(takewhile(lambda load: load.load_id > highest_id, past)), [])


def _by_keys(past: Sequence[PastLoad], present: dict[int, bool]) -> _Finding:
    """Go back to a load that is surely there. Merging the later ones again does no harm."""
    later = list(takewhile(lambda load: not _is_surely_there(load, present), past))
    gone = list(takewhile(lambda load: not present.get(load.load_id), later))
    return _settle(gone, later[len(gone) :])


def _is_surely_there(load: PastLoad, present: dict[int, bool]) -> bool:
    if load.load_id not in present:
        return load.wrote_rows  # Nothing can be told of it, so it is taken at its word.
    return present[load.load_id] and bool(load.witness and load.witness.is_conclusive)


def _by_count(table: Table, past: Sequence[PastLoad], present: dict[int, bool], rows: int) -> _Finding:
    """Appended rows may be alike, so a restore must also leave just as many as the table once had."""
    writers = [load for load in past if load.wrote_rows]
    expected = sum(load.inserted - load.deleted for load in past)
    if not writers or not writers[0].witness:
        return _Finding()
    has_newest = present.get(writers[0].load_id)
    missing_by_load = list(accumulate(load.inserted - load.deleted for load in past))
    if rows >= expected:
        # Rows may be edited. But if none names its load either, they are others than those that were loaded.
        if LOAD_ID not in table.columns or not present or any(present.values()):
            return _Finding()
    elif expected - rows in missing_by_load:
        count = missing_by_load.index(expected - rows) + 1
        # After a purge of as many rows, the newest load would be there and the oldest would not.
        if has_newest is not None and all(present.get(load.load_id, True) for load in past[count:] if load.wrote_rows):
            return _settle(list(past[:count]), [])
    elif has_newest is None:
        return _Finding()
    if has_newest:
        return _Finding()
    raise Refusal(
        f"{table.name} lacks the rows of its last load, and has no _load_id by which to tell what else is missing; "
        "truncate it, which loads every file again"
    )


def _settle(gone: list[PastLoad], doubted: list[PastLoad]) -> _Finding:
    """Loads that wrote no row cannot be seen. They are lost only on top of one that is."""
    if any(load.wrote_rows for load in gone):
        return _Finding(gone, doubted)
    return _Finding([], [*gone, *doubted] if doubted else [load for load in gone if load.deleted])


def _present(connection: Connection, table: Table, past: Sequence[PastLoad]) -> dict[int, bool]:
    """For each load that has a witness, whether the table holds it."""
    usable = {
        load.load_id: load.witness
        for load in past
        if load.witness and all(name in table.columns for name, _ in load.witness.types)
    }
    found = witnesses.find(connection, table, usable)
    # A change of type may or may not change the hashes. If one witness is found, the others of its kind would be too.
    proven = {str(usable[load_id].types) for load_id in found}
    return {
        load_id: load_id in found
        for load_id, witness in usable.items()
        if witness.still_applies(table) or str(witness.types) in proven
    }
