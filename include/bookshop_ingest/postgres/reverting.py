"""Taking one load's changes out of a table, value by value, as `git revert` does with lines.

`t` is the table, `b` a row before the load, `a` the same row after it, and `h` what has happened to it since.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from psycopg import sql

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.contract.children import ChildTable
from bookshop_ingest.contract.table import DELETED_AT, LOAD_ID, Column, Table
from bookshop_ingest.postgres.catalogue import cascading_keys
from bookshop_ingest.postgres.children import Children
from bookshop_ingest.postgres.connection import Connection
from bookshop_ingest.postgres.identifiers import quote
from bookshop_ingest.postgres.scans import row_hash
from bookshop_ingest.postgres.stage import Stage, as_json, assignments, differs, equal_in, id_array, names_of
from bookshop_ingest.postgres.writing import KeepForUndo

KEPT_BY, WRITER = "_bookshop_kept_by", "_bookshop_writer"
# Where in the ledger it lies.
BUNDLE, PLACE = "_bookshop_bundle", "_bookshop_place"
# Whether a kept row was deleted by its load, or put back by its undo.
IS_WHOLE_ROW = "_bookshop_is_whole_row"


@dataclass(frozen=True)
class KeptRows:
    """A query for rows that the ledger has kept, in the table's own types, each with `KEPT_BY` and `WRITER`.

    :param columns: those that the rows had, and that can be written
    """

    query: str
    columns: Sequence[Column]


@dataclass(frozen=True)
class LaterLoad:
    """A standing load that came after the one being undone.

    :param columns: those that it had a say in, with the names of the child tables that it filled
    """

    load_id: int
    columns: Collection[str]
    period: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class Reversal:
    """All that is known of one load's changes, and of what came after it.

    :param columns: those that it had a say in
    :param since: the rows as all later loads and undos found them
    :param put_back_before: the rows that an earlier undo of the same load has dealt with
    :param later: the later loads that still stand
    :param loader_xids_sql: a query for the transactions of all loads and undos, or None if a restore has replaced those
    :param children: each child table, with the children that the load's parents had before it
    """

    load_id: int
    columns: Collection[str]
    is_keyed: bool
    before: KeptRows
    after: KeptRows
    deleted: KeptRows
    since: KeptRows
    put_back_before: KeptRows
    later: Sequence[LaterLoad]
    loader_xids_sql: str | None
    children: Sequence[tuple[ChildTable, KeptRows]]


@dataclass(frozen=True)
class Reverted:
    """How many rows an undo has changed, in each way.

    :param staying: the load's rows that stay wholly or in part, as a later load or a person has written them
    """

    removed: int = 0
    restored: int = 0
    put_back: int = 0
    staying: int = 0

    @property
    def has_changed_rows(self) -> bool:
        return bool(self.removed or self.restored or self.put_back)


def revert(connection: Connection, table: Table, reversal: Reversal, keep: KeepForUndo) -> Reverted:
    """Take one load's changes out of the table.

    :param keep: is given each row that is changed
    """
    reverter = _Reverter(connection, table, reversal, keep)
    return reverter.by_key() if reversal.is_keyed else reverter.by_load_id()


def spare_untouched_values(stage: Stage, undone_rows: str, unless: str) -> None:
    """Give the staged rows the stored values that no undo has changed, which a person may have written.

    :param undone_rows: a query for the rows as the undos found them
    """
    table, columns = stage.table.name, dict(enumerate(stage.value_columns))
    if not columns:
        return
    changes = (
        f"bool_or({IS_WHOLE_ROW} or {differs(column, _value(column, 'b'), _value(column, 't'))}) as _bookshop_{number}"
        for number, column in columns.items()
    )
    values = {
        quote(column.name): f"case when _bookshop_{number} then {_value(column, 's')} else {_value(column, 't')} end"
        for number, column in columns.items()
    }
    stage.run(f"""
        update {stage.name} s set {assignments(values)}
        from {table} t, (
            select {names_of(stage.key, "t")}, {", ".join(changes)}
            from ({undone_rows}) b join {table} t on {equal_in(stage.key, "b", "t")} group by {names_of(stage.key, "t")}
        ) as changed
        where {stage.same_key} and {equal_in(stage.key, "changed", "t")} and not ({unless})
    """)


class _Reverter:
    def __init__(self, connection: Connection, table: Table, reversal: Reversal, keep: KeepForUndo) -> None:
        self._connection, self._table, self._reversal, self._keep = connection, table, reversal, keep
        self._is_stamped = f"t.{LOAD_ID} = {reversal.load_id}"

    def by_load_id(self) -> Reverted:
        """Revert a load into a table with no key, which can only have inserted and deleted whole rows."""
        table, reversal = self._table, self._reversal
        removed = self._remove(f"{self._is_stamped} and not {self._is_by_hand('t.xmin::text')}")
        own, theirs = (row_hash(reversal.deleted.columns, alias) for alias in "bt")
        there_already = [f"{table.name} t", f"({reversal.put_back_before.query}) t"]
        put_back = self._put_back([f"not exists (select from {rows} where {theirs} = {own})" for rows in there_already])
        return Reverted(removed, 0, put_back, self._count(f"{table.name} t where {self._is_stamped}"))

    def by_key(self) -> Reverted:
        """Revert a merge: restore the values that it changed, put back what it deleted, and remove what it inserted."""
        table, key, reversal = self._table, self._table.key, self._reversal
        before = self._temporary("before", reversal.before.query)
        history = self._temporary("history", self._history())
        after = self._temporary("after", self._rows_after(before))
        joined = f"""
            {table.name} t join {after} a on {equal_in(key, "a", "t")}
            left join {before} b on {equal_in(key, "b", "t")} left join {history} h on {equal_in(key, "h", "t")}
        """
        values = self._values_before()
        is_doomed = f"{self._is_stamped} and a._bookshop_is_new and h._bookshop_is_edited is not true"
        doomed = self._temporary("doomed", f"select {names_of(key, 't')} from {joined} where {is_doomed}")
        is_restored = f"a._bookshop_is_known and ({self._is_stamped} and a._bookshop_is_new) is not true"
        differences = [differs(column, value, _value(column, "b")) for column, value in values.items()]
        is_as_before = f"{is_restored} and not a._bookshop_is_new and not ({' or '.join(differences)})"
        staying = self._count(f"{joined} where (({is_doomed}) or ({is_as_before})) is not true")
        parents = [
            self._parents_of(child, joined, f"({is_restored}) or ({is_doomed})") for child, _ in reversal.children
        ]

        restored = self._restore(values, joined, is_restored)
        unclaimed = [
            f"not exists (select from {rows} t where {equal_in(key, 'b', 't')})"
            for rows in (
                table.name,
                f"({reversal.put_back_before.query})",
                f"(select * from {history} where {self._by_later()})",
            )
        ]
        returning = self._temporary("returning", self._rows_to_put_back(unclaimed))
        put_back = self._put_back([f"exists (select from {returning} t where {equal_in(key, 'b', 't')})"])
        for (child, kept), own_parents in zip(reversal.children, parents, strict=True):
            self._restore_children(
                child, kept, f"table {own_parents} union all select {names_of(key, 't')} from {returning} t"
            )
        removed = self._remove(f"exists (select from {doomed} d where {equal_in(key, 'd', 't')})")
        return Reverted(removed, restored, put_back, staying)

    def _history(self) -> str:
        """A query for each key, with the later loads that have written it, and whether a person has."""
        key, reversal = names_of(self._table.key, "t"), self._reversal
        return f"""
            select {key}, array_agg(_bookshop_load) as _bookshop_loads, bool_or(_bookshop_edit) as _bookshop_is_edited
            from (
                select {key}, unnest(array[{KEPT_BY}, {LOAD_ID}]) as _bookshop_load,
                       {self._is_by_hand(WRITER)} as _bookshop_edit
                from ({reversal.since.query}) t
                union all
                select {key}, {LOAD_ID}, {self._is_by_hand("t.xmin::text")} from {self._table.name} t
                where t.{LOAD_ID} >= {reversal.load_id}
            ) t
            group by {key}
        """

    def _rows_after(self, before: str) -> str:
        """A query for the load's rows as it left them.

        It kept no copy of those that it inserted, so they are taken as the next load found them.
        """
        table, reversal, key = self._table, self._reversal, self._table.key
        columns = names_of([name for name, column in table.columns.items() if not column.generated], "t")
        return f"""
            select distinct on ({names_of(key, "t")}) t.*,
                   not exists (select from {before} b where {equal_in(key, "b", "t")}) as _bookshop_is_new
            from (
                select {columns}, 0 as _bookshop_order, true as _bookshop_is_known from ({reversal.after.query}) t
                union all
                select {columns}, {KEPT_BY}, not {self._is_by_hand(WRITER)} from ({reversal.since.query}) t
                where {self._is_stamped}
                union all
                select {columns}, null, not {self._is_by_hand("t.xmin::text")} from {table.name} t
                where {self._is_stamped}
            ) t
            order by {names_of(key, "t")}, _bookshop_order nulls last
        """

    def _values_before(self) -> dict[Column, str]:
        """For each column, the value from before the load if it is still as the load left it, or else what it has."""
        table, values = self._table, {}
        own = {*self._reversal.columns, *[DELETED_AT] * table.marks_deletions} - set(table.key)
        for column in (column for column in table.columns.values() if column.name in own and not column.generated):
            now, default = _value(column, "t"), f"({column.default or 'null'})::{column.type.sql}"
            is_written_since = f"{self._by_later(column.name)} or {differs(column, now, _value(column, 'a'))}"
            # A row that another feed has filled since cannot go, and can do without the values that have no default.
            if_new = now if column.is_required or column.has_changing_default else default
            values[column] = f"""(
                case when {is_written_since} then {now} when a._bookshop_is_new then {if_new}
                else {_value(column, "b")} end
            )"""
        values[table.columns[LOAD_ID]] = f"(case when {self._is_stamped} then b.{LOAD_ID} else t.{LOAD_ID} end)"
        return values

    def _by_later(self, column: str | None = None) -> str:
        """SQL for whether a later load that has this column, or any later load, has written the row."""
        loads = [
            each.load_id for each in self._reversal.later if column in (None, DELETED_AT) or column in each.columns
        ]
        return f"coalesce(_bookshop_loads && {id_array(loads)}, false)"

    def _restore(self, values: Mapping[Column, str], joined: str, is_restored: str) -> int:
        table = self._table
        changes = " or ".join(differs(column, value, _value(column, "t")) for column, value in values.items())
        new_values = ", ".join(f"{value} as {quote(column.name)}" for column, value in values.items())
        rows = self._temporary(
            "restored",
            f"select {names_of(table.key, 't')}, {new_values} from {joined} where {is_restored} and ({changes})",
        )
        self._keep_rows(f"{table.name} t join {rows} r on {equal_in(table.key, 'r', 't')}")
        settings = assignments({quote(column.name): _value(column, "r") for column in values})
        return self._run(f"update {table.name} t set {settings} from {rows} r where {equal_in(table.key, 'r', 't')}")

    def _rows_to_put_back(self, conditions: Sequence[str]) -> str:
        """The rows that the load deleted, other than those whose period a later load has replaced."""
        reversal, wanted = self._reversal, list(conditions)
        for period in {tuple(each.period) for each in reversal.later if each.period}:
            loads = id_array(each.load_id for each in reversal.later if tuple(each.period) == period)
            same = equal_in(period, "t", "b")
            wanted.append(f"not exists (select from {self._table.name} t where {same} and {LOAD_ID} = any({loads}))")
            wanted.append(
                f"not exists (select from ({reversal.since.query}) t where {same} and {KEPT_BY} = any({loads}))"
            )
        # The sort has the whole join done first, so that it never scans the rows that are being inserted.
        return f"select * from ({reversal.deleted.query}) b where {' and '.join(wanted)} order by {KEPT_BY}, {WRITER}"

    def _put_back(self, conditions: Sequence[str]) -> int:
        table, names = self._table, ", ".join(quote(column.name) for column in self._reversal.deleted.columns)
        if not names:
            return 0
        [(count,)] = self._connection.queue(f"""
            with put_back as (
                insert into {table.name} as t ({names}) overriding system value
                select {names} from ({self._rows_to_put_back(conditions)}) b returning {as_json(table, "t")} as row
            ),
            kept as ({self._keep("select row, null::text, null::json from put_back", are_deleted=True)})
            select count(*) from put_back
        """).rows
        return int(count)

    def _remove(self, condition: str) -> int:
        self._refuse_cascade(self._table, condition)
        self._keep_rows(f"{self._table.name} t where {condition}")
        return self._run(f"delete from {self._table.name} t where {condition}")

    def _parents_of(self, child: ChildTable, joined: str, is_reverted: str) -> str:
        """Make a table of the reverted rows whose children are still the load's, and so are to be restored too."""
        was_marked = f"a.{DELETED_AT} is not null" if self._table.marks_deletions else "false"
        chosen = f"({is_reverted}) and not {self._by_later(child.name)} and not ({was_marked})"
        return self._temporary(
            f"parents_{child.table.oid}", f"select {names_of(self._table.key, 't')} from {joined} where {chosen}"
        )

    def _restore_children(self, child: ChildTable, kept: KeptRows, parents: str) -> None:
        columns = kept.columns or [child.table.columns[name] for name in dict.fromkeys([*child.link, *child.table.key])]
        name = self._temporary(f"children_{child.table.oid}", kept.query)
        children = Children(
            Stage(connection=self._connection, table=child.table, name=name, columns=columns, load_id=None), child.link
        )
        is_of_parent = f"exists (select from ({parents}) p where {children.is_child_of('p')})"
        is_as_before = f"exists (select from {name} s where {row_hash(columns, 's')} = {row_hash(columns)})"
        if self._count(
            f"{child.table.name} t where {is_of_parent} and {self._is_by_hand('t.xmin::text')} and not {is_as_before}"
        ):
            raise Refusal(
                f"Rows of {child.table.name} have been edited by hand since load {self._reversal.load_id}, or that "
                "table was rewritten, and an undo would lose that; send a corrected file, or mend the rows by hand"
            )
        stays = f"exists (select from {name} s where {equal_in(children.key, 's', 't')})" if children.key else "false"
        self._refuse_cascade(child.table, f"{is_of_parent} and not {stays}")
        children.replace(parents, f"exists (select from ({parents}) p where {children.is_child_of('p', 's')})")

    def _refuse_cascade(self, table: Table, is_deleted: str) -> None:
        for other, link in cascading_keys(self._connection, table):
            refers = " and ".join(f"other.{quote(own)} = t.{quote(theirs)}" for own, theirs in link.items())
            goes_anyway = f"exists (select from {table.name} t where t.ctid = other.ctid and {is_deleted})"
            condition = f"{refers} and {is_deleted} and not {goes_anyway if other == table.name else 'false'}"
            if rows := self._count(f"{other} other, {table.name} t where {condition}"):
                raise Refusal(
                    f"Undoing load {self._reversal.load_id} would also delete or change {rows:,} rows of {other}, "
                    f"which refer to its rows in {table.name}; move or delete those first, or send a corrected file"
                )

    def _is_by_hand(self, writer: str) -> str:
        """SQL for whether a transaction was a person's, and not that of a load or an undo."""
        writers = self._reversal.loader_xids_sql
        return f"coalesce({writer} not in ({writers}), false)" if writers else sql.quote(False)

    def _keep_rows(self, rows: str) -> None:
        self._run(
            self._keep(f"select {as_json(self._table, 't')}, t.xmin::text, null::json from {rows}", are_deleted=False)
        )

    def _temporary(self, purpose: str, query: str) -> str:
        name = f"pg_temp.bookshop_undo_{purpose}"
        self._connection.queue(f"drop table if exists {name}")
        self._connection.queue(f"create temporary table {name} on commit drop as {query}")
        self._connection.queue(f"analyze {name}")
        return name

    def _count(self, rows: str) -> int:
        return int(self._connection.queue(f"select count(*) from {rows}").rows[0][0])

    def _run(self, statement: str) -> int:
        return self._connection.queue(statement).count


def _value(column: Column, alias: str) -> str:
    return f"{alias}.{quote(column.name)}"
