"""Taking one load's rows out of a table, each as a whole.

In the SQL here, `t` is a stored row, `b` the same row before the load, and `w` a key that the load has written.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.contract.children import ChildTable
from bookshop_ingest.contract.table import DELETED_AT, LOAD_ID, Column, Table
from bookshop_ingest.postgres.catalogue import cascading_keys
from bookshop_ingest.postgres.children import Children
from bookshop_ingest.postgres.connection import Connection
from bookshop_ingest.postgres.identifiers import quote
from bookshop_ingest.postgres.numbered_keys import HAD_BY, temporary_table
from bookshop_ingest.postgres.scans import row_hash
from bookshop_ingest.postgres.stage import Stage, any_of, as_json, assignments, equal_in, id_array, names_of
from bookshop_ingest.postgres.writing import KeepForUndo

# A query for kept rows has these columns beside the table's: the load that kept the row, the transaction that had
# written it, and whether the load deleted it. For an undo, that last one says whether it put the row back.
KEPT_BY, WRITER, WAS_DELETED = "_bookshop_kept_by", "_bookshop_writer", "_bookshop_was_deleted"
# These say where in the ledger a kept row lies.
BUNDLE, PLACE = "_bookshop_bundle", "_bookshop_place"
_FATE = "_bookshop_fate"


@dataclass(frozen=True)
class KeptRows:
    """A query for rows that the ledger has kept, in the table's own types.

    :param columns: those that the rows had, and that can be written
    """

    query: str
    columns: Sequence[Column]


@dataclass(frozen=True, kw_only=True)
class LoadToRevert:
    """One load, with the rows that the ledger has kept from it and from the loads after it.

    :param updated: the rows that it updated or marked as deleted, as they were before
    :param kept_since: a query for the rows as all later loads and undos found them
    :param reverted_before: a query for the rows that earlier undos have dealt with, if the load was undone before
    :param loader_xids_sql: selects the transactions of our own loads, to tell them from edits by hand.
        It is None after a restore, which has rewritten every row.
    :param children: each child table, with the children that the load's parents had before it
    """

    load_id: int
    updated: KeptRows
    deleted: KeptRows
    kept_since: str
    reverted_before: str
    loader_xids_sql: str | None
    children: Sequence[tuple[ChildTable, KeptRows]]


@dataclass(frozen=True, kw_only=True)
class HadSince:
    """What the later loads that still stand have had of a load's keys. Each text names a table of keys, with `HAD_BY`.

    :param in_all_columns: the keys that a load with all of its columns has written or confirmed
    :param in_some_columns: those that a load with only some of its columns has had
    :param in_other_columns: those that a load with none of its columns has had
    :param loads_of_all_columns: the ids of the loads of the first kind, which the rows that they wrote name
    """

    in_all_columns: str
    in_some_columns: str
    in_other_columns: str
    loads_of_all_columns: Sequence[int]


@dataclass(frozen=True)
class ReplacedSince:
    """Where later loads have taken the place of whatever the table had, so that no earlier row may return there.

    :param periods: for the columns of each `replace_by`, a table of the periods that were replaced
    :param is_whole_table: a snapshot has come
    """

    periods: Mapping[tuple[str, ...], str]
    is_whole_table: bool


@dataclass(frozen=True)
class Reverted:
    """How many rows an undo has changed, in each way.

    :param staying: the load's rows that a later load has written or confirmed, or that a person has edited
    """

    removed: int = 0
    restored: int = 0
    put_back: int = 0
    staying: int = 0

    def __add__(self, other: Reverted) -> Reverted:
        return Reverted(**{name: count + getattr(other, name) for name, count in vars(self).items()})


class MixedRows(Exception):
    """Some rows hold values both of the load and of a later one with other columns."""

    def __init__(self, rows: int, later_load_id: int) -> None:
        self.rows, self.later_load_id = rows, later_load_id


@dataclass(frozen=True)
class Reverter:
    """The statements that revert one load.

    :param keep: keeps each row that the undo changes
    """

    connection: Connection
    table: Table
    load: LoadToRevert
    keep: KeepForUndo

    @property
    def earlier_rows(self) -> str:
        """A query for the rows that the load updated or deleted, as they were before it."""
        return f"{self.load.updated.query} union all {self.load.deleted.query}"

    def written_keys(self) -> str:
        """Make a table of the keys that the load wrote, less those that an earlier undo has reverted."""
        key, load = names_of(self.table.key, "t"), self.load
        is_the_same_row = f"{equal_in(self.table.key, 'b', 't')} and b.{LOAD_ID} is not distinct from t.{LOAD_ID}"
        return temporary_table(
            self.connection,
            f"""
            select {key} from {self.table.name} t where {self._is_stamped}
            union select {key} from ({self.earlier_rows}) t
            union select {key} from ({load.kept_since}) t where {self._is_stamped}
            except select {key} from ({load.reverted_before}) t where {self._is_stamped} and not {WAS_DELETED}
            except select {key} from ({load.reverted_before}) t join ({load.deleted.query}) b on {is_the_same_row}
                   where t.{WAS_DELETED}
            """,
        )

    def revert_by_key(self, written_keys: str, had: HadSince, replaced: ReplacedSince) -> Reverted:
        """Give the load's keys the rows that they had before it, or none. Raises `MixedRows` if that cannot be done."""
        before = temporary_table(self.connection, self.earlier_rows)
        fates = temporary_table(self.connection, self._fates(written_keys, before, had, replaced))
        self._raise_if_mixed(fates, had)
        if homeless := self._count(f"{fates} where {_FATE} = 'homeless'"):
            raise Refusal(
                f"Load {self.load.load_id} moved {homeless:,} rows out of periods that a later load has replaced; "
                "undo the later loads first, or send a corrected file"
            )

        def has_fate(alias: str, *wanted: str) -> str:
            listed = ", ".join(f"'{each}'" for each in wanted)
            return (
                f"exists (select from {fates} w where {equal_in(self.table.key, 'w', alias)} and {_FATE} in ({listed}))"
            )

        # A row that the load only marked as deleted has kept its children, so the ledger has none for it.
        is_unmarked = f"t.{DELETED_AT} is null" if self.table.marks_deletions else "true"
        parents = temporary_table(
            self.connection,
            f"""
            select {names_of(self.table.key, "t")} from {self.table.name} t
            where {has_fate("t", "restore", "remove")} and {is_unmarked}
            union all select {names_of(self.table.key, "w")} from {fates} w where {_FATE} = 'put back'
            """,
        )
        restored = self._restore(before, has_fate("t", "restore"))
        put_back = self._put_back(has_fate("b", "put back"))
        for child, kept in self.load.children:
            self._restore_children(child, kept, f"table {parents}")
        removed = self._remove(has_fate("t", "remove"))
        return Reverted(removed, restored, put_back, self._count(f"{fates} where {_FATE} = 'stay'"))

    def revert_by_load_id(self, replaced: ReplacedSince) -> Reverted:
        """Revert a load that had no key, which can only have inserted and deleted whole rows."""
        removed = self._remove(f"{self._is_stamped} and not {self._is_by_hand('t.xmin::text')}")
        own, theirs = (row_hash(self.load.deleted.columns, alias) for alias in "bt")
        conditions = [
            f"not exists (select from {self.table.name} t where {theirs} = {own})",
            f"not exists (select from ({self.load.reverted_before}) t where {WAS_DELETED} and {theirs} = {own})",
            f"not {_is_in_replaced_period(replaced, 'b')}",
        ]
        put_back = self._put_back(" and ".join(conditions))
        return Reverted(removed, 0, put_back, self._count(f"{self.table.name} t where {self._is_stamped}"))

    def count_own_rows(self, *, edited: bool) -> int:
        """How many of the load's rows, stored or kept since, a person has or has not edited."""
        rows = f"""
            select {LOAD_ID}, xmin::text as {WRITER} from {self.table.name}
            union all select {LOAD_ID}, {WRITER} from ({self.load.kept_since}) t
        """
        return self._count(f"({rows}) t where {self._is_stamped} and {self._is_by_hand(WRITER)} = {edited}")

    def has_row_written_by(self, xids_sql: str) -> bool:
        """Whether any row is still as one of these transactions wrote it, which none is after a rewrite."""
        return bool(self._count(f"(select from {self.table.name} where xmin::text in ({xids_sql}) limit 1) t"))

    def _fates(self, written_keys: str, before: str, had: HadSince, replaced: ReplacedSince) -> str:
        """A query for what is to become of each written key, with the later load that its row names, if any."""
        key, load = self.table.key, self.load
        later_ids = id_array(had.loads_of_all_columns)
        written_since = f"""
            select distinct {names_of(key, "t")} from ({load.kept_since}) t
            where {KEPT_BY} = any({later_ids}) or {self._is_by_hand(WRITER)}
        """
        is_stored, has_earlier_row = f"t.{quote(key[0])} is not null", f"b.{quote(key[0])} is not null"
        stays = f"""
            h.{HAD_BY} is not null or since.{quote(key[0])} is not null
            or t.{LOAD_ID} = any({later_ids}) or {self._is_by_hand("t.xmin::text")}
        """
        is_marked = f"t.{DELETED_AT} is not null" if self.table.marks_deletions else "false"
        is_rightly_gone = f"({_is_in_replaced_period(replaced, 'b')} or {replaced.is_whole_table})"
        was_moved_out = f"{_is_in_replaced_period(replaced, 'b')} and not {_is_in_replaced_period(replaced, 't')}"
        return f"""
            select {names_of(key, "w")}, t.{LOAD_ID} as {HAD_BY}, case
                when {stays} then 'stay'
                when {self._is_stamped} then case
                    when not {has_earlier_row} then 'remove'
                    when {is_marked} and {is_rightly_gone} then 'stay'
                    when {was_moved_out} then 'homeless'
                    else 'restore'
                end
                when t.{LOAD_ID} > {load.load_id} then 'mixed'
                when not {is_stored} and b.{WAS_DELETED} and not {is_rightly_gone} then 'put back'
            end as {_FATE}
            from {written_keys} w
            left join {self.table.name} t on {equal_in(key, "t", "w")}
            left join {before} b on {equal_in(key, "b", "w")}
            left join {had.in_all_columns} h on {equal_in(key, "h", "w")}
            left join ({written_since}) since on {equal_in(key, "since", "w")}
        """

    def _raise_if_mixed(self, fates: str, had: HadSince) -> None:
        """A later load of other columns spoils an undo if it wrote the row, or counts on what the undo would change."""
        same_key = equal_in(self.table.key, "h", "w")
        [(rows, later_load_id)] = self.connection.queue(f"""
            select count(*), max(load_id) from (
                select case
                    when {_FATE} = 'mixed' then w.{HAD_BY}
                    when {_FATE} = 'restore' then shared.{HAD_BY}
                    when {_FATE} in ('remove', 'put back') then coalesce(shared.{HAD_BY}, h.{HAD_BY})
                end as load_id
                from {fates} w left join {had.in_other_columns} h on {same_key}
                left join {had.in_some_columns} shared on {equal_in(self.table.key, "shared", "w")}
            ) as mixed
            where load_id is not null
        """).rows
        if rows:
            raise MixedRows(rows, later_load_id)

    def _restore(self, before: str, is_restored: str) -> int:
        table = self.table
        names = [quote(column.name) for column in self.load.updated.columns if column.name not in table.key]
        if not names:
            return 0
        self._keep_rows(is_restored)
        settings = assignments({name: f"b.{name}" for name in names})
        same_key = equal_in(table.key, "b", "t")
        return self._run(f"update {table.name} t set {settings} from {before} b where {same_key} and {is_restored}")

    def _put_back(self, condition: str) -> int:
        """Insert those of the deleted rows `b` for which the condition holds."""
        table, names = self.table, ", ".join(quote(column.name) for column in self.load.deleted.columns)
        if not names:
            return 0
        # The sort has the whole join done first, so that it never scans the rows that are being inserted.
        rows = f"select * from ({self.load.deleted.query}) b where {condition} order by {BUNDLE}, {PLACE}"
        [(count,)] = self.connection.queue(f"""
            with put_back as (
                insert into {table.name} as t ({names}) overriding system value
                select {names} from ({rows}) b returning {as_json(table, "t")} as row
            ),
            kept as ({self.keep("select row, null::text from put_back", are_deleted=True)})
            select count(*) from put_back
        """).rows
        return int(count)

    def _remove(self, condition: str) -> int:
        self._refuse_cascade(self.table, condition)
        self._keep_rows(condition)
        return self._run(f"delete from {self.table.name} t where {condition}")

    def _restore_children(self, child: ChildTable, kept: KeptRows, parents: str) -> None:
        """Give these parents the children that they had before the load."""
        columns = kept.columns or [child.table.columns[name] for name in dict.fromkeys([*child.link, *child.table.key])]
        name = temporary_table(self.connection, kept.query)
        stage = Stage(connection=self.connection, table=child.table, name=name, columns=columns, load_id=None)
        children = Children(stage, child.link)
        is_of_parent = f"exists (select from ({parents}) p where {children.is_child_of('p')})"
        is_as_before = f"exists (select from {name} s where {row_hash(columns, 's')} = {row_hash(columns)})"
        is_edited = f"{is_of_parent} and {self._is_by_hand('t.xmin::text')} and not {is_as_before}"
        if self._count(f"{child.table.name} t where {is_edited}"):
            raise Refusal(
                f"Rows of {child.table.name} have been edited by hand since load {self.load.load_id}, or that "
                "table was rewritten, and an undo would lose that; send a corrected file, or mend the rows by hand"
            )
        stays = f"exists (select from {name} s where {equal_in(children.key, 's', 't')})" if children.key else "false"
        self._refuse_cascade(child.table, f"{is_of_parent} and not {stays}")
        children.replace(parents, f"exists (select from ({parents}) p where {children.is_child_of('p', 's')})")

    def _refuse_cascade(self, table: Table, is_deleted: str) -> None:
        for other, link in cascading_keys(self.connection, table):
            refers = " and ".join(f"other.{quote(own)} = t.{quote(theirs)}" for own, theirs in link.items())
            goes_anyway = "false"
            if other == table.name:
                goes_anyway = f"exists (select from {table.name} t where t.ctid = other.ctid and {is_deleted})"
            if rows := self._count(
                f"{other} other, {table.name} t where {refers} and {is_deleted} and not {goes_anyway}"
            ):
                raise Refusal(
                    f"Undoing load {self.load.load_id} would also delete or change {rows:,} rows of {other}, "
                    f"which refer to its rows in {table.name}; move or delete those first, or send a corrected file"
                )

    @property
    def _is_stamped(self) -> str:
        return f"t.{LOAD_ID} = {self.load.load_id}"

    def _is_by_hand(self, writer: str) -> str:
        """SQL for whether a transaction was a person's, and not that of a load or an undo."""
        ours = self.load.loader_xids_sql
        return f"coalesce({writer} not in ({ours}), false)" if ours else "false"

    def _keep_rows(self, condition: str) -> None:
        rows = f"select {as_json(self.table, 't')}, t.xmin::text from {self.table.name} t where {condition}"
        self._run(self.keep(rows, are_deleted=False))

    def _count(self, rows: str) -> int:
        return int(self.connection.queue(f"select count(*) from {rows}").rows[0][0])

    def _run(self, statement: str) -> int:
        return self.connection.queue(statement).count


def _is_in_replaced_period(replaced: ReplacedSince, row: str) -> str:
    """SQL for whether a later load has replaced the period that a row lies in."""
    conditions = [
        f"exists (select from {periods} p where {equal_in(columns, 'p', row)})"
        for columns, periods in replaced.periods.items()
    ]
    return any_of(conditions)
