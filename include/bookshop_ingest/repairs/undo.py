"""Taking back one load: the rows that it wrote, and that nothing has written or confirmed since."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import partial

import psycopg

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.contract.table import LOAD_ID
from bookshop_ingest.ledger import decisions, erasures, kept_rows, loads, rejects
from bookshop_ingest.ledger.decisions import Decision, NamedLoad
from bookshop_ingest.ledger.entries import Task
from bookshop_ingest.ledger.expiry import UNDO_DAYS
from bookshop_ingest.ledger.loads import ModeName, PastLoad
from bookshop_ingest.ledger.mirrors import is_mirrored
from bookshop_ingest.postgres import scans
from bookshop_ingest.postgres.connection import Connection
from bookshop_ingest.postgres.database import Warehouse
from bookshop_ingest.postgres.reverting import LoadToRevert, MixedRows, Reverted, Reverter
from bookshop_ingest.postgres.stage import id_array
from bookshop_ingest.repairs.erase import lift_ban
from bookshop_ingest.repairs.held_table import HeldTable, about_load
from bookshop_ingest.repairs.later_loads import OR_CORRECT, LaterLoads, undo_first
from bookshop_ingest.repairs.previews import Report, as_confirmed
from bookshop_ingest.repairs.undone_states import take_out_of_history
from bookshop_ingest.tables.row_history import RowHistory


def undo(
    warehouse: Warehouse,
    load_id: int,
    *,
    is_dry_run: bool,
    task: Task | None = None,
    by: str | None = None,
    confirms: str | None = None,
) -> Report:
    """Take back a load, in one transaction. Returns what was done or, in a dry run, would be.

    :param by: who asks for it
    :param confirms: the fingerprint of a dry run's report. The undo is refused unless that still holds.
    """
    with about_load(warehouse, load_id, f"Undoing load {load_id}", is_dry_run=is_dry_run, by=by) as (connection, named):
        return as_confirmed(_undo(connection, named, task or Task()), named, confirms)


def _undo(connection: Connection, named: NamedLoad, task: Task) -> str:
    if named.mode == ModeName.ERASE:
        return lift_ban(HeldTable.of(connection, named.table_name, named.table_id), named.load_id, task)
    if cause := _why_nothing_can_be_undone(named):
        raise Refusal(f"Load {named.load_id} {cause}")
    held = HeldTable.of(connection, named.table_name, named.table_id)
    held.refuse_if_changed()
    return Undoing(held, task).take_back(named.load_id)


def _why_nothing_can_be_undone(named: NamedLoad) -> str | None:
    if named.mode == ModeName.UNDO:
        return "is itself an undo; to have an undone file load again, `accept` the load that was undone"
    if named.undone_by:
        return f"was undone already, by load {named.undone_by}"
    if named.outcome != "success":
        ending = "failed" if named.outcome == "failed" else f"was {named.outcome}"
        return f"{ending}, so it wrote nothing to undo"
    if named.voided:
        return f"has no rows left to undo, as {named.table_name} was emptied or restored after it"
    return None


class Undoing:
    """One undo, which has a row of its own among the loads."""

    def __init__(self, held: HeldTable, task: Task) -> None:
        self._held, self._task, self._past = held, task, held.past()
        self._connection, self._table, self._table_id = held.own.connection, held.own.table, held.own.table_id
        [self._undo_id] = loads.reserve_ids(self._connection)
        self._standing = [each for each in self._past if not each.voided]
        held.own.touch()

    def take_back(self, load_id: int) -> str:
        """Take back a load together with its later reloads and its returning rejects, and return a report."""
        first = next((each for each in self._standing if each.load_id == load_id), None)
        if not first:
            raise Refusal(f"Load {load_id} has no rows left to undo, as {self._table.name} was emptied after it")
        if is_mirrored(self._connection, load_id):
            raise Refusal(f"{self._table.name} is a mirror, and has no undo; correct its source, and run it again")
        if first.mode == ModeName.SNAPSHOT and not self._table.key:
            raise Refusal(f"{self._table.name} has no key by which to undo a snapshot; correct its source, and load it")
        if LOAD_ID not in self._table.columns:
            raise Refusal(
                f"{self._table.name} has no {LOAD_ID} by which to find a load's rows; "
                f"add `{LOAD_ID} bigint` for next time"
            )
        taken = [each for each in self._standing if each is first or _is_later_part_of(each, first)]
        self._standing = [each for each in self._standing if each not in taken]
        for load in taken:
            self._later_than(load).refuse_if_one_gave_way()

        newest_first = self._with_undone_loads_beneath(taken)
        reverted = self._revert_all(newest_first, is_restored=False)
        if row_history := RowHistory.of(self._connection, self._table_id):
            for load in (each for each in newest_first if each.has_written):
                self._refuse_unless_kept(load)
                take_out_of_history(
                    row_history.matched_states(self._connection, self._table),
                    load,
                    self._later_than(load),
                    self._undo_id,
                )
        loads.void(self._connection, self._table_id, [each.load_id for each in taken], undone_by=self._undo_id)
        loads.take_off_the_chart(self._connection, [each.load_id for each in taken])
        sequel = self._keep_out(first)
        report = f"Undoing load {load_id}, of {first.source}, in {self._table.name}: {_in_words(reverted)}. {sequel}"
        return self._finish(f"undo of load {load_id}", report)

    def take_out_again(self, undone: Sequence[PastLoad]) -> str:
        """Take back loads that were undone before, and whose rows a restore has brought back."""
        ids = ", ".join(str(each.load_id) for each in undone)
        reverted = self._revert_all(sorted(undone, key=lambda each: -each.load_id), is_restored=True)
        report = f"What was undone (load {ids}) is taken out again: {_in_words(reverted)}."
        return self._finish(f"undo of load {ids}, after a restore", report)

    def _with_undone_loads_beneath(self, taken: Sequence[PastLoad]) -> list[PastLoad]:
        """These loads and the undone ones that must be reverted again, the newest first.

        A load that was undone beneath a later one has left behind the rows that the later one had overwritten or
        confirmed. They have nothing to rest on once that one goes too.
        """
        chosen: list[PastLoad] = []
        for load in reversed(self._past):
            if load in taken or any(later.load_id < (load.undone_by or 0) for later in chosen):
                chosen.append(load)
        return chosen

    def _later_than(self, load: PastLoad) -> LaterLoads:
        return LaterLoads(self._connection, self._table, self._table_id, load, self._standing)

    def _revert_all(self, newest_first: Sequence[PastLoad], *, is_restored: bool) -> Reverted:
        total = Reverted()
        for load in (each for each in newest_first if each.has_written):
            try:
                total += self._revert(load, is_restored=is_restored)
            except MixedRows as mixed:
                remedy = (
                    "truncate the table, which loads every file again"
                    if is_restored
                    else undo_first(mixed.later_load_id)
                )
                raise Refusal(
                    f"{mixed.rows:,} rows of load {load.load_id} also hold other columns from the later load "
                    f"{mixed.later_load_id}, and an undo takes back only whole rows; {remedy}"
                ) from None
            except (psycopg.errors.ForeignKeyViolation, psycopg.errors.UniqueViolation) as error:
                raise Refusal(
                    f"Undoing load {load.load_id} would break {error.diag.constraint_name} of {error.diag.table_name}, "
                    f"for rows that it did not write; move or delete those first, {OR_CORRECT}"
                ) from None
        return total

    def _revert(self, load: PastLoad, *, is_restored: bool) -> Reverted:
        later = self._later_than(load)
        if later.have_taken_its_place:
            return Reverted(staying=0 if load.undone_by else load.inserted + load.updated)
        self._refuse_unless_kept(load)
        keep = partial(kept_rows.keeping, self._undo_id)
        reverter = Reverter(self._connection, self._table, self._to_revert(load, is_restored), keep)
        if not is_restored:
            self._refuse_if_edits_are_unclear(load, reverter)
        replaced = later.replaced_of(reverter.earlier_rows)
        if not self._is_keyed(load):
            return reverter.revert_by_load_id(replaced)
        keys = reverter.written_keys()
        return reverter.revert_by_key(keys, later.had_of(f"table {keys}"), replaced)

    def _is_keyed(self, load: PastLoad) -> bool:
        return bool(self._table.key) and set(self._table.key) <= load.names

    def _refuse_unless_kept(self, load: PastLoad) -> None:
        """Refuse if the ledger lacks rows that the undo needs. An append needs none, as its rows name it."""
        needed = max(load.updated, load.deleted)
        # With a key, the rows that later loads have kept show what became of the rows that this one inserted.
        is_too_old = self._is_keyed(load) and datetime.now(UTC) - load.started_at >= timedelta(days=UNDO_DAYS)
        if kept_rows.count(self._connection, load.load_id) < needed or (is_too_old and not load.undone_by):
            raise Refusal(
                f"The rows from before load {load.load_id} are no longer kept, as the ledger has them for "
                f"{UNDO_DAYS} days; send a corrected file"
            )

    def _refuse_if_edits_are_unclear(self, load: PastLoad, reverter: Reverter) -> None:
        """Refuse if it cannot be told what a person has done to the load's rows."""
        its_own_and_earlier = loads.xids_up_to_sql(self._table_id, load.load_id)
        if reverter.count_own_rows(edited=True) and not reverter.has_row_written_by(its_own_and_earlier):
            raise Refusal(
                f"Rows of {self._table.name} have been edited by hand since load {load.load_id}, or the table was "
                "rewritten or restored, and an undo cannot tell which; send a corrected file, or mend the rows by hand"
            )
        # With no key, nothing tells which of the earlier rows a person's edit or deletion was meant for.
        if load.deleted and not load.undone_by and not self._is_keyed(load):
            erased = erasures.rows_taken_from(self._connection, self._table_id, load.load_id)
            if reverter.count_own_rows(edited=False) + erased < load.inserted:
                raise Refusal(
                    f"Rows of load {load.load_id} have been deleted or edited by hand, and the rows that it replaced "
                    "would bring them back as they were; send a corrected file"
                )

    def _to_revert(self, load: PastLoad, is_restored: bool) -> LoadToRevert:
        kept = partial(kept_rows.of_load, self._connection, load_id=load.load_id)
        later_ids = [each.load_id for each in self._past if each.load_id > load.load_id]
        # A restore may have taken back what the earlier undos did.
        earlier_undos = []
        if load.undone_by and not is_restored:
            earlier_undos = [e.load_id for e in self._past if e.mode == ModeName.UNDO and e.load_id >= load.undone_by]
        return LoadToRevert(
            load_id=load.load_id,
            updated=kept(self._table, are_deleted=False),
            deleted=kept(self._table, are_deleted=True),
            kept_since=kept_rows.query(self._table, id_array([*later_ids, self._undo_id])),
            reverted_before=kept_rows.query(self._table, id_array(earlier_undos)),
            loader_xids_sql=None if is_restored else loads.loader_xids_sql(self._table_id),
            children=[
                (child, kept(child.table, are_deleted=True, child=child.name))
                for child in self._held.children
                if child.name in (load.children or ())
            ],
        )

    def _keep_out(self, load: PastLoad) -> str:
        """Keep the next run from loading the same again, where it can, and return a sentence that says what follows."""
        if load.retry_of:
            rejects.pause_retries(self._connection, load.retry_of, load.settings)
            return "Its rejects are open again."
        if not load.delivery_id:
            return "An API's next read is a full one, so mend its records at the source first."
        if earlier := next((each for each in self._standing if each.delivery_id == load.delivery_id), None):
            return f"It was a reload, and load {earlier.load_id} stays; undo that one to be rid of the file."
        decisions.decide(self._connection, [load.load_id], Decision.SET_ASIDE)
        return f"The file stays out until it changes, or you run `accept {load.load_id}`."

    def _finish(self, source: str, report: str) -> str:
        """Renew what the table check goes by, and record the undo in the ledger."""
        connection, own = self._connection, self._held.own
        deleted_last = own.state().absent
        self._held.take_as_it_is()
        # A dump from just before the undo has the newest load's rows too, so the check must see these as well.
        changed = kept_rows.query(own.table, id_array([self._undo_id]))
        present, absent = scans.of_changes(connection, own.table, changed)
        if deleted_last and not absent and scans.count_found(connection, own.table, [deleted_last]) == [0]:
            absent = deleted_last
        own.require(present, absent)
        self._held.record(self._undo_id, ModeName.UNDO, source, [report], self._task)
        return report


def _is_later_part_of(other: PastLoad, first: PastLoad) -> bool:
    """Whether another load is a later reload of the first one's delivery, or a later retry of its rejects."""
    if other.load_id <= first.load_id:
        return False
    if first.retry_of or not first.delivery_id:
        return other.retry_of == (first.retry_of or first.load_id)
    return other.delivery_id == first.delivery_id


def _in_words(total: Reverted) -> str:
    words = (
        f"{total.removed:,} rows removed, {total.restored:,} given their earlier values, "
        f"and {total.put_back:,} put back"
    )
    if total.staying:
        words += f"; {total.staying:,} stay, as a later load or a person has written or confirmed them"
    return words
