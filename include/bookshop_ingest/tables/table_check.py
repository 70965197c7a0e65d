"""Seeing that a table is as it was left. Bookshop never repairs one unasked: if it has changed, a person says why."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from itertools import accumulate

from bookshop_ingest.common.errors import Refusal, TableChanged
from bookshop_ingest.contract.children import ChildTable
from bookshop_ingest.contract.table import LOAD_ID, Table
from bookshop_ingest.ledger import loads, tables
from bookshop_ingest.ledger.loads import PastLoad
from bookshop_ingest.ledger.restore_check import RestoreCheck, TableState
from bookshop_ingest.postgres.catalogue import find_table, foreign_key, read_table
from bookshop_ingest.postgres.connection import Connection
from bookshop_ingest.postgres.scans import TableScan, count_found, scan_table


class Sign(Enum):
    """Why a table is not as it was left, as words that follow its name."""

    UNDONE_LOAD = "has rows from load {load_id}, which was taken back"
    UNKNOWN_LOAD = "has rows from load {load_id}, which the ledger does not know"
    LACKS_LAST_LOAD = "has no row of load {load_id}, the last that wrote there"
    LACKS_LAST_ROWS = "has none of the rows that were last written there"
    HAS_DELETED_ROWS = "has rows again that were last deleted there"
    REWRITTEN = f"was rewritten or edited, and has no {LOAD_ID} by which to tell that from a restore"
    ONLY_EARLIER_LOADS = "has just the rows of its earlier loads"


@dataclass(frozen=True)
class Finding:
    """What a scan has shown of a table, or of one of its children.

    :param unexpected_ids: the ids that its rows name, other than those of standing loads
    :param sign: None if it is as it was left
    :param load_id: the load that the sign is about, if any
    """

    restore_check: RestoreCheck
    scan: TableScan
    unexpected_ids: frozenset[int]
    sign: Sign | None
    load_id: int | None

    @property
    def code(self) -> str:
        """Is the same whenever the same thing is found."""
        return f"{self.restore_check.table_id} {self.sign and self.sign.name} {self.load_id}"

    def __str__(self) -> str:
        return f"{self.restore_check.table.name} {self.sign and self.sign.value.format(load_id=self.load_id)}"


def refuse_if_uncheckable(table: Table) -> None:
    if LOAD_ID in table.columns and table.columns[LOAD_ID].type.name not in ("int8", "int4"):
        raise Refusal(f"{LOAD_ID} in {table.name} holds the ledger's ids; make it a bigint")
    if table.may_hide_rows:
        raise Refusal(
            f"Row security may hide rows of {table.name} from the loader, which must see them all; "
            "give its role a policy `using (true)`, or BYPASSRLS"
        )


def check(own: RestoreCheck, children: Sequence[RestoreCheck], state: TableState) -> TableState:
    """Raise a doubt if a table or a child of it has changed, and otherwise return its state. This needs its lock."""
    state, findings = examine(own, children, state)
    if findings:
        raise TableChanged("; ".join(map(str, findings)), [each.code for each in findings])
    return state


def examine(
    own: RestoreCheck, children: Sequence[RestoreCheck], own_state: TableState
) -> tuple[TableState, list[Finding]]:
    """Return the table's state, and a finding for it and each child that has changed. An empty table starts over."""
    states = [own_state, *(restore_check.state() for restore_check in children)]
    if all(state.is_as_left for state in states):
        return states[0], []
    findings = []
    for restore_check, state in zip((own, *children), states, strict=True):
        if state.is_as_left:
            continue
        if state.is_empty and restore_check is own:
            tables.start_over(restore_check)
        elif state.is_empty:
            restore_check.note_emptied()
        elif (finding := _scan(restore_check, state, own)).sign:
            findings.append(finding)
        else:
            restore_check.renew_sign(finding.unexpected_ids)
            is_first_look = state.sign_writers is None
            if is_first_look or not state.is_same_ledger:
                restore_check.note_unknown_rows()
    own.touch()
    return own.state(), findings


def _scan(restore_check: RestoreCheck, state: TableState, parent: RestoreCheck) -> Finding:
    """Read the whole table to see whether it is as it was left, for when the cheap sign is gone."""
    connection, table = restore_check.connection, restore_check.table
    scan, past = scan_table(connection, table, state.sign_writers or ()), loads.past(connection, parent.table_id)
    if scan.load_ids:
        loads.keep_ids_above(connection, max(scan.load_ids))
    unexpected_ids = scan.load_ids - {each.load_id for each in past if not each.voided}

    sign, load_id = None, None
    if unexplained := unexpected_ids - set(state.foreign_ids):
        sign = Sign.UNDONE_LOAD if unexplained & {each.load_id for each in past} else Sign.UNKNOWN_LOAD
        load_id = max(unexplained)
    elif not scan.has_row_by_writers:
        sign, load_id = _sign_of_a_restore(restore_check, state, scan), state.last_load_id
        is_appended = restore_check is parent and not (sign or table.key or LOAD_ID in table.columns)
        standing = [each for each in past if not each.voided and each.has_written]
        if (
            is_appended
            and standing
            and last_load_held(restore_check, scan, standing) not in (None, standing[-1].load_id)
        ):
            sign = Sign.ONLY_EARLIER_LOADS
    return Finding(restore_check, scan, unexpected_ids, sign, load_id)


def _sign_of_a_restore(restore_check: RestoreCheck, state: TableState, scan: TableScan) -> Sign | None:
    if state.last_load_id and LOAD_ID in restore_check.table.columns and state.last_load_id not in scan.load_ids:
        return Sign.LACKS_LAST_LOAD
    samples = [each for each in (state.present, state.absent) if each]
    shares = dict(
        zip(map(id, samples), count_found(restore_check.connection, restore_check.table, samples), strict=True)
    )
    if shares.get(id(state.present)) == 0:
        return Sign.LACKS_LAST_ROWS
    if shares.get(id(state.absent)):
        return Sign.HAS_DELETED_ROWS
    # Values can go back to what they were. But a table that was restored along with its ledger agrees with it.
    if state.present and not state.present.is_conclusive and state.is_same_ledger:
        return Sign.REWRITTEN
    return None


def last_load_held(restore_check: RestoreCheck, scan: TableScan, writers: Sequence[PastLoad]) -> int | None:
    """The last load whose rows a restored table surely has, 0 for none, or None if that cannot be told.

    :param writers: the standing loads that have written rows, the oldest first
    """
    table = restore_check.table
    if LOAD_ID in table.columns:
        return max(scan.load_ids, default=0)
    witnessed = [each for each in writers if each.witness]
    found = count_found(restore_check.connection, table, [each.witness for each in witnessed if each.witness])
    shares = {each.load_id: share for each, share in zip(witnessed, found, strict=True)}
    if table.key or any(each.replace_by for each in writers):
        # Merging or replacing the later ones again does no harm.
        held = [each for each in witnessed if shares[each.load_id] and each.witness and each.witness.is_conclusive]
        return held[-1].load_id if held else 0
    # Appended rows may be alike, so the table must also have just as many as it once had.
    sizes = accumulate(each.inserted - each.deleted for each in writers)
    for position, size in reversed(list(enumerate(sizes))):
        if size == scan.rows and all(shares.get(each.load_id) != 0 for each in writers[: position + 1]):
            return writers[position].load_id
    return None


def recorded_children(connection: Connection, table: Table, past: Sequence[PastLoad]) -> list[ChildTable]:
    """The child tables that a table's standing loads have filled, for when no feed is at hand to name them."""
    names = dict.fromkeys(name for each in past if not each.voided for name in each.children or ())
    children = [read_table(connection, name) for name in names if find_table(connection, name)]
    return [ChildTable("", child, foreign_key(connection, child, table), child.name) for child in children]


def restore_check_of(connection: Connection, table: Table) -> RestoreCheck:
    refuse_if_uncheckable(table)
    return RestoreCheck(connection, table, tables.identify(connection, table))


def take_as_it_is(restore_check: RestoreCheck) -> None:
    """Have the next check pass, whatever was done to the table's rows. This needs its lock."""
    state = restore_check.state()
    if not (state.is_as_left or state.is_empty):
        restore_check.take_afresh()
