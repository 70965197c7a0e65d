"""Taking back one load and nothing else, as `git revert` does."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial

import psycopg

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.contract.table import LOAD_ID
from bookshop_ingest.ledger import decisions, erasures, feeds, kept_rows, loads, rejects
from bookshop_ingest.ledger.decisions import Decision
from bookshop_ingest.ledger.deliveries import Deliveries
from bookshop_ingest.ledger.entries import Task
from bookshop_ingest.ledger.expiry import UNDO_DAYS
from bookshop_ingest.ledger.loads import ModeName, PastLoad
from bookshop_ingest.planning.facts import Due
from bookshop_ingest.postgres import scans
from bookshop_ingest.postgres.database import Warehouse
from bookshop_ingest.postgres.reverting import WRITER, KeptRows, LaterLoad, Reversal, Reverted, revert
from bookshop_ingest.postgres.stage import id_array
from bookshop_ingest.repairs.held_table import HeldTable, about_load
from bookshop_ingest.tables.row_history import RowHistory

# Given a connection's id, whether a name in its store still has this ETag.
IsStored = Callable[[str, str, str], bool]


def undo(
    warehouse: Warehouse,
    load_id: int,
    is_stored: IsStored,
    *,
    is_dry_run: bool,
    task: Task | None = None,
    by: str | None = None,
) -> str:
    """Take back a load, in one transaction. Returns what was done or, in a dry run, would be.

    :param by: who asks for it
    """
    with about_load(warehouse, load_id, f"Undoing load {load_id}", is_dry_run=is_dry_run, by=by) as (connection, named):
        held = HeldTable.of(connection, named.table_name, named.table_id)
        held.refuse_if_changed()
        undoing = Undoing(held, task or Task())
        return "\n".join(undoing.take_back(load_id, is_stored))


class Undoing:
    """One undo, which has a row of its own among the loads."""

    def __init__(self, held: HeldTable, task: Task) -> None:
        self._held, self._task, self._past = held, task, held.past()
        self._connection, self._table, self._table_id = held.own.connection, held.own.table, held.own.table_id
        [self._undo_id] = loads.reserve_ids(self._connection)
        self._standing = [each for each in self._past if not each.voided]
        held.own.touch()

    def take_back(self, load_id: int, is_stored: IsStored) -> list[str]:
        """Take back a load together with its later reloads and its returning rejects. Returns the report's lines."""
        first = next((each for each in self._standing if each.load_id == load_id and each.outcome == "success"), None)
        if not first:
            raise Refusal(
                f"Load {load_id} has no rows in {self._table.name}: it was refused, skipped, undone or truncated away"
            )
        if LOAD_ID not in self._table.columns:
            raise Refusal(
                f"{self._table.name} has no {LOAD_ID} by which to find a load's rows; "
                f"add `{LOAD_ID} bigint` for next time"
            )
        taken = [
            each for each in self._standing if each is first or (each.load_id > load_id and _is_part_of(each, first))
        ]
        self._standing = [each for each in self._standing if each not in taken]
        # What these loads overwrote may be the values of a load that has been undone beneath them.
        beneath = [
            each
            for each in self._past
            if each.undone_by and any(each.load_id < own.load_id < each.undone_by for own in taken)
        ]
        results = self._revert_all([*taken, *beneath], is_restored=False)
        self._take_out_of_history([*taken, *beneath])
        loads.void(self._connection, self._table_id, [each.load_id for each in taken], undone_by=self._undo_id)
        loads.take_off_the_chart(self._connection, [each.load_id for each in taken])

        earlier = next(
            (each for each in self._standing if first.delivery_id and each.delivery_id == first.delivery_id), None
        )
        if first.retry_of:
            rejects.pause_retries(self._connection, first.retry_of, first.settings)
            fate = "Its rejects are open again."
        elif earlier:
            fate = f"It was a reload, and load {earlier.load_id} stays; undo that one to be rid of the file."
        elif first.delivery_id:
            decisions.decide(self._connection, [load_id], Decision.SET_ASIDE)
            fate = "The file stays out until it changes."
        else:
            fate = "An API's next read is a full one, so mend its records at the source first."
        headline = f"Undoing load {load_id}, of {first.source}, in {self._table.name}: {_in_words(results)}. {fate}"
        return self._finish(
            f"undo of load {load_id}", [headline, *self._mark_later_files_to_merge_again(taken, results, is_stored)]
        )

    def take_out_again(self, undone: Sequence[PastLoad]) -> list[str]:
        """Take back loads that were undone before, and whose rows a restore has brought back."""
        results = self._revert_all(undone, is_restored=True)
        ids = ", ".join(str(each.load_id) for each in undone)
        headline = f"What was undone (load {ids}) is taken out again: {_in_words(results)}."
        return self._finish(
            f"undo of load {ids}, after a restore",
            [headline, *self._mark_later_files_to_merge_again(undone, results, None)],
        )

    def _revert_all(self, chosen: Sequence[PastLoad], *, is_restored: bool) -> dict[int, Reverted]:
        results = {}
        for load in sorted(chosen, key=lambda each: -each.load_id):
            if load.has_written and not self._is_overtaken(load):
                self._refuse_unless_kept(load)
                if load.inserted and not is_restored:
                    self._refuse_if_rewritten(load)
                    self._refuse_if_unmatched_edits(load)
                try:
                    keep = partial(kept_rows.keeping, self._undo_id)
                    results[load.load_id] = revert(
                        self._connection, self._table, self._reversal(load, is_restored), keep
                    )
                except (psycopg.errors.ForeignKeyViolation, psycopg.errors.UniqueViolation) as error:
                    raise Refusal(
                        f"Undoing load {load.load_id} would break {error.diag.constraint_name} of "
                        f"{error.diag.table_name}, for rows that it did not write; move or delete those first, "
                        "or send a corrected file"
                    ) from None
        return results

    def _take_out_of_history(self, chosen: Sequence[PastLoad]) -> None:
        """Remove these loads' states from the history, even where a later load has replaced their rows in the table."""
        history = RowHistory.of(self._connection, self._table_id)
        for load in sorted(chosen, key=lambda each: -each.load_id):
            if history and load.has_written:
                self._refuse_unless_kept(load)
                history.take_back(self._connection, self._table, load, self._later_than(load), self._undo_id)

    def _later_than(self, load: PastLoad) -> list[PastLoad]:
        return [each for each in self._standing if each.load_id > load.load_id]

    def _is_overtaken(self, load: PastLoad) -> bool:
        """Whether a later snapshot or correction has taken its place, so that the table is already as without it."""
        return any(
            (each.mode == ModeName.SNAPSHOT and each.delivery_id) or load.delivery_id in (each.replaces or ())
            for each in self._later_than(load)
        )

    def _refuse_unless_kept(self, load: PastLoad) -> None:
        is_recent = load.settings and datetime.now(UTC) - load.started_at < timedelta(days=UNDO_DAYS)
        kept = kept_rows.counts(self._connection, [load.load_id]).get(load.load_id, 0)
        if kept < max(load.updated, load.deleted) or not (is_recent or load.undone_by):
            raise Refusal(
                f"The rows from before load {load.load_id} are not kept, as it is over {UNDO_DAYS} days old or from "
                "Bookshop 1.1, or they were deleted; send a corrected file"
            )

    def _refuse_if_rewritten(self, load: PastLoad) -> None:
        """Refuse if the table may have been rewritten, as every row then looks as if a person had edited it."""
        table = self._table.name
        [(cannot_tell,)] = self._connection.queue(f"""
            select exists ({self._rows_of(load, by_hand=True)}) and not exists (
                select from {table} t join bookshop_meta.loads as own on own.load_id = t.{LOAD_ID}
                where own.load_id <= {load.load_id} and t.xmin::text = any(own.writers)
            )
        """).rows
        if cannot_tell:
            raise Refusal(
                f"Rows of {table} have been edited by hand since load {load.load_id}, or the table was rewritten or "
                "restored, and an undo cannot tell which; send a corrected file, or mend the rows by hand"
            )

    def _refuse_if_unmatched_edits(self, load: PastLoad) -> None:
        """Refuse if a person has changed rows that have no key, as nothing tells which earlier rows those replaced."""
        if not load.deleted or load.undone_by or self._is_keyed(load):
            return
        [(untouched,)] = self._connection.queue(f"""
            select count(*) + {erasures.rows_taken_from(self._table_id, load.load_id)}
            from ({self._rows_of(load, by_hand=False)}) t
        """).rows
        if untouched < load.inserted:
            raise Refusal(
                f"Rows of load {load.load_id} have been deleted or edited by hand, and the rows that it replaced would "
                "bring them back as they were; send a corrected file"
            )

    def _rows_of(self, load: PastLoad, *, by_hand: bool) -> str:
        """A query for the load's rows, stored or kept since, that a person has or has not edited."""
        return f"""
            select from (
                select {LOAD_ID}, xmin::text as {WRITER} from {self._table.name}
                union all select {LOAD_ID}, {WRITER} from ({self._since(load).query}) t
            ) t
            where {LOAD_ID} = {load.load_id}
              and {WRITER} {"not in" if by_hand else "in"} ({loads.loader_xids_sql(self._table_id)})
        """

    def _is_keyed(self, load: PastLoad) -> bool:
        return bool(self._table.key) and set(self._table.key) <= set(load.columns or ())

    def _since(self, load: PastLoad) -> KeptRows:
        """The kept rows of all the loads and undos after this one."""
        later_ids = [each.load_id for each in self._past if each.load_id > load.load_id]
        return KeptRows(kept_rows.query(self._table, id_array([*later_ids, self._undo_id])), ())

    def _reversal(self, load: PastLoad, is_restored: bool) -> Reversal:
        table = self._table
        kept = partial(kept_rows.of_load, self._connection, table, load.load_id)
        earlier_undos = [
            each.load_id
            for each in self._past
            if each.mode == ModeName.UNDO and load.undone_by and each.load_id >= load.undone_by
        ]
        return Reversal(
            load_id=load.load_id,
            columns=load.columns or (),
            is_keyed=self._is_keyed(load),
            before=kept(are_deleted=False),
            after=kept(are_deleted=False, side="afters"),
            deleted=kept(are_deleted=True),
            since=self._since(load),
            put_back_before=KeptRows(
                kept_rows.query(table, id_array([] if is_restored else earlier_undos), are_deleted=True), ()
            ),
            later=[LaterLoad(each.load_id, each.names, each.replace_by or ()) for each in self._later_than(load)],
            loader_xids_sql=None if is_restored else loads.loader_xids_sql(self._table_id),
            children=[
                (
                    child,
                    kept_rows.of_load(self._connection, child.table, load.load_id, are_deleted=True, child=child.name),
                )
                for child in self._held.children
                if child.name in (load.children or ())
            ],
        )

    def _mark_later_files_to_merge_again(
        self, taken: Sequence[PastLoad], results: dict[int, Reverted], is_stored: IsStored | None
    ) -> list[str]:
        """Mark the later files that must merge again, or refuse if one of them cannot.

        A file that found a row unchanged, or lost to it, left no mark on it, so the undo may have reverted a row that
        this file stands for.
        """
        oldest = min((load_id for load_id, result in results.items() if result.has_changed_rows), default=None)
        first_to_confirm = min((each.load_id for each in taken if each.unchanged and each.delivery_id), default=None)
        later = [
            each
            for each in self._standing
            if (oldest and each.load_id > oldest and self._may_have_left_no_mark(each))
            or (first_to_confirm and each.load_id > first_to_confirm and each.superseded and each.delivery_id)
        ]
        deliveries = Deliveries(self._connection, self._table_id)
        history, conn_ids = deliveries.delivery_log(""), feeds.conn_ids(self._connection, self._table_id)
        routine_feeds = {each.feed_id for each in self._past if each.comes_again}
        for load in later if is_stored else ():
            known_paths = (each for each in history.known_paths if each.delivery_id == load.delivery_id)
            if load.feed_id not in routine_feeds:
                cause = "no scheduled run would load it again"
            elif (
                load.delivery_id
                and is_stored
                and not any(is_stored(conn_ids[load.feed_id or 0], each.name, each.etag) for each in known_paths)
            ):
                cause = "its file is gone or has changed"
            else:
                continue
            raise Refusal(
                f"The later load {load.load_id}, of {load.source}, may have confirmed rows that this undo would "
                f"change, and {cause}; undo {load.load_id} first if it may go, or send a corrected file"
            )
        due = {each.delivery_id for each in later if each.delivery_id}
        deliveries.set_due(due, Due.UNDO)
        return [
            f"Later files that may have confirmed those rows, and merge them again at the next run: {len(due):,}"
        ] * bool(due)

    def _may_have_left_no_mark(self, load: PastLoad) -> bool:
        """Whether a load may have decided on rows that do not name it, or on which rows a period lacks."""
        return bool(load.unchanged or load.superseded or (load.replace_by and (self._table.key or not load.inserted)))

    def _finish(self, source: str, report: list[str]) -> list[str]:
        """Renew the table's evidence, and record the undo in the ledger."""
        connection, own = self._connection, self._held.own
        deleted_last = own.state().absent
        self._held.take_as_it_is()
        # A dump from just before the undo has the newest load's rows too, so the check must see these as well.
        changed = kept_rows.query(own.table, id_array([self._undo_id]))
        present, absent = scans.of_changes(connection, own.table, changed)
        if deleted_last and not absent and scans.count_found(connection, own.table, [deleted_last]) == [0]:
            absent = deleted_last
        own.require(present, absent)
        self._held.record(self._undo_id, ModeName.UNDO, source, report, self._task)
        return report


def _is_part_of(later: PastLoad, first: PastLoad) -> bool:
    """Whether a later load is a reload of the first one's delivery, or a retry of its rejects."""
    if first.retry_of or not first.delivery_id:
        return later.retry_of == (first.retry_of or first.load_id)
    return later.delivery_id == first.delivery_id


def _in_words(results: dict[int, Reverted]) -> str:
    total = Reverted()
    for result in results.values():
        total = replace(total, **{name: getattr(total, name) + count for name, count in vars(result).items()})
    words = (
        f"{total.removed:,} rows removed, {total.restored:,} given their earlier values, "
        f"and {total.put_back:,} put back"
    )
    staying = f"; {total.staying:,} keep what a later load or a person has written since"
    return words + staying * bool(total.staying)
