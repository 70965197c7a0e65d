"""A few of the rows that a load changed, before and after."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from psycopg import DataError, errors

from bookshop_ingest import Refusal, Table
from bookshop_ingest.inspection import LOAD_ID, quote, read_table
from bookshop_plugins.page.queries import LONGEST_VALUE, Ledger, Row

_ROWS_OF_EACH_KIND = 3


@dataclass(frozen=True)
class Change:
    """One row, with each of its cells as text.

    :param after: None for a row that was deleted, or that has changed again since
    """

    kind: Literal["inserted", "updated", "deleted"]
    key: list[str]
    before: Row | None
    after: Row | None

    @property
    def columns(self) -> list[str]:
        """The columns to show: those that differ if there is a before and an after, and otherwise all."""
        names = [name for name in self.before or self.after or () if name != LOAD_ID]
        if self.before and self.after:
            return [name for name in names if self.before[name] != self.after.get(name)]
        return names


def sample_changes(ledger: Ledger, load: Row) -> list[Change]:
    """A few of the rows that a load updated, deleted and inserted.

    Their old values come from the rows kept for an undo, and their new values from the table.
    """
    if load["outcome"] != "success" or load["voided"]:
        return []
    try:
        with ledger.connection.transaction():
            # An exclusive lock on the table must not hold up the whole view.
            ledger.connection.execute("set local lock_timeout = '1s'")
            table = read_table(ledger.connection, load["table_name"], writable=False)
            return [*_updated(ledger, table, load), *_deleted(ledger, table, load), *_inserted(ledger, table, load)]
    except (Refusal, DataError, errors.InsufficientPrivilege, errors.LockNotAvailable):
        return []  # The table is gone, closed to us, or no longer fits the kept rows.


def _inserted(ledger: Ledger, table: Table, load: Row) -> list[Change]:
    """Find inserted rows by the `ctid`s and transaction ids that the load noted. A row changed since is not found."""
    query = f"""
        select {cells_as_text("row_to_json(t.*)")} as after from {escape_percents(table.name)} as t
        where ctid = any(%(places)s::tid[]) and xmin::text = any(%(writers)s) limit {_ROWS_OF_EACH_KIND}
    """
    rows = ledger.rows(query, **load) if load["inserted"] else []
    return [Change("inserted", _key(table, row["after"]), None, row["after"]) for row in rows]


def _updated(ledger: Ledger, table: Table, load: Row) -> list[Change]:
    if not (table.key and LOAD_ID in table.columns):
        return []
    name = escape_percents(table.name)
    same_key = " and ".join(escape_percents(f"t.{quote(column)} = old.{quote(column)}") for column in table.key)
    query = f"""
        select {cells_as_text("kept")} as before, {cells_as_text("row_to_json(t.*)")} as after
        from ({_kept_rows(are_deleted=False)}) as chosen (kept)
        cross join json_populate_record(null::{name}, kept) as old
        left join {name} as t on {same_key} and t.{LOAD_ID} = %(load_id)s
    """
    rows = ledger.rows(query, **load)
    return [Change("updated", _key(table, row["before"]), row["before"], row["after"]) for row in rows]


def _deleted(ledger: Ledger, table: Table, load: Row) -> list[Change]:
    query = f"select {cells_as_text('kept')} as before from ({_kept_rows(are_deleted=True)}) as chosen (kept)"
    return [Change("deleted", _key(table, row["before"]), row["before"], None) for row in ledger.rows(query, **load)]


def _kept_rows(*, are_deleted: bool) -> str:
    return f"""
        select json_array_elements(rows) from (
            select rows from bookshop_meta.kept_rows
            where load_id = %(load_id)s and child is null and are_deleted = {are_deleted} limit 1
        ) as bundle limit {_ROWS_OF_EACH_KIND}
    """


def cells_as_text(row: str) -> str:
    """SQL for a JSON row with its values as text, which keeps a number's every digit."""
    return f"(select json_object_agg(key, left(value, {LONGEST_VALUE + 1})) from json_each_text({row}))"


def _key(table: Table, row: Row) -> list[str]:
    return [row.get(name) or "" for name in table.key]


def escape_percents(sql: str) -> str:
    """Double each percent sign in SQL that holds names, since psycopg would take it for a parameter."""
    return sql.replace("%", "%%")
