"""Erasing the rows that have one value, from a table and from all that Bookshop keeps of it, for good."""

from __future__ import annotations

from collections.abc import Sequence

import psycopg
import pyarrow as pa

from bookshop_ingest.common.errors import Refusal, listed
from bookshop_ingest.contract import erased
from bookshop_ingest.contract.stored_values import as_checked, as_checked_rows
from bookshop_ingest.ledger import erasures, loads, schema, tables
from bookshop_ingest.ledger.entries import Task
from bookshop_ingest.ledger.loads import ModeName
from bookshop_ingest.postgres.catalogue import read_table
from bookshop_ingest.postgres.database import Warehouse, locked_transaction, translated_errors
from bookshop_ingest.postgres.erasing import RowsToErase
from bookshop_ingest.repairs.held_table import HeldTable
from bookshop_ingest.tables.row_history import RowHistory

OUT_OF_REACH = (
    "This does not reach other tables, marts until they are rebuilt, exports, partners' files, logs or backups."
)


def erase(
    warehouse: Warehouse, table_name: str, column: str, value: str, *, is_dry_run: bool, task: Task | None = None
) -> str:
    """Erase the rows that have a value, and return what was or would be done. No text that it gives has the value."""
    with warehouse.connect() as connection, translated_errors(f"Erasing from {table_name}"):
        schema.upgrade_ledger(connection)
        table = read_table(connection, table_name)
        if parent := erasures.parent_of(connection, table.name):
            raise Refusal(f"The rows of {table.name} load with their parents; erase those from {parent}")
        with connection.transaction(force_rollback=is_dry_run), locked_transaction(connection, table.name):
            held = HeldTable.of(connection, table.name, tables.identify(connection, table))
            held.refuse_if_changed()
            try:
                return "\n".join(_Erasure(held, column, value).carry_out(task or Task()))
            except psycopg.errors.ForeignKeyViolation as error:
                raise Refusal(f"{error.diag.table_name} refers to those rows; erase or delete its rows first") from None


class _Erasure:
    def __init__(self, held: HeldTable, column: str, value: str) -> None:
        self._held, self._connection = held, held.own.connection
        self._table, self._table_id = held.own.table, held.own.table_id
        if column not in self._table.columns:
            raise Refusal(f"{self._table.name} has no column {column}; name one of {listed(self._table.columns)}")
        self._column, self._value = self._table.columns[column], value.strip()
        if self._column.is_json or self._column.type.element:
            raise Refusal(f"{column} holds several values; erase by a column that holds one, such as the key")
        self._checked = as_checked(self._column, [self._value or None])
        if self._checked.null_count:
            raise Refusal(f"The value is empty, or is no {self._column.type.sql} as {column} is; correct it")
        history = RowHistory.of(self._connection, self._table_id)
        self._history = read_table(self._connection, history.record.name) if history else None
        as_stored = self._checked.cast(pa.string())[0].as_py()
        self._rows = RowsToErase(self._connection, self._table, self._column, self._value, as_stored)

    def carry_out(self, task: Task) -> list[str]:
        table = self._table
        if table.key:
            self._find_keys()
        by_load = self._rows.count_by_load()
        counts = {**self._delete_from_ledger(), **self._delete_rows()}
        done = ", ".join(f"{count:,} {what}" for what, count in reversed(counts.items()))
        banned = "that value or one of those keys" if table.key else "that value"
        report = [
            f"Erasing by {self._column.name}: {done}.",
            f"No row with {banned} loads into {table.name} again.",
            OUT_OF_REACH,
        ]
        self._record(task, report, by_load)
        self._held.take_as_it_is()
        return report

    def _find_keys(self) -> None:
        places = [self._table.name, f"({erasures.kept(self._table, self._table_id)})"]
        if self._history and self._column.name in self._history.columns:
            places.append(self._history.name)
        self._rows.find_keys(places)

    def _delete_from_ledger(self) -> dict[str, int]:
        connection, table_id = self._connection, self._table_id
        kept = erasures.blank_kept_rows(connection, self._rows.among(erasures.kept(self._table, table_id)))
        for child in self._held.children:
            rows = erasures.kept(child.table, table_id, child.name)
            kept += erasures.blank_kept_rows(connection, self._rows.among(rows, child.link))
        rejects = erasures.delete_rejects(connection, table_id, self._rows.conditions_on_rejects())
        return {"rejects": rejects, "rows kept for undo": kept}

    def _delete_rows(self) -> dict[str, int]:
        counts = {}
        if self._history:
            counts[f"states in {self._history.name}"] = self._rows.delete_from(self._history.name)
        for child in self._held.children:
            counts[f"rows of {child.name}"] = self._rows.delete_from(child.name, child.link)
        for other, rows in self._rows.count_cascades().items():
            counts[f"rows of {other} that its foreign key deletes or changes"] = rows
        return counts | {f"rows of {self._table.name}": self._rows.delete_from(self._table.name)}

    def _record(self, task: Task, report: Sequence[str], by_load: Sequence[tuple[int | None, int]]) -> None:
        connection, table = self._connection, self._table
        [load_id], salt = loads.reserve_ids(connection), erasures.salt_of(connection, self._table_id)
        key, key_hashes = [table.columns[name] for name in table.key], []
        if key and (rows := self._rows.keys_as_text()):
            key_hashes = erased.salted(erased.as_key(key, as_checked_rows(key, rows)), salt)
        erasures.record(
            connection,
            load_id=load_id,
            table_id=self._table_id,
            column_name=self._column.name,
            key=table.key,
            salt=salt,
            value_hash=erased.salted(erased.as_value(self._column, self._checked), salt)[0],
            key_hashes=key_hashes,
            rows_by_load=erasures.rows_by_load(by_load),
        )
        self._held.own.touch()
        self._held.record(load_id, ModeName.ERASE, f"erasure by {self._column.name}", report, task)
