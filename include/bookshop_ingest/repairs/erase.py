"""Erasing the rows that have one value, from a table and from all that Bookshop keeps of it, for good."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

import numpy as np
import psycopg
import pyarrow as pa
from psycopg import sql

from bookshop_ingest.cells.batches import Cells, FormatRules, ReadContext, Source
from bookshop_ingest.cells.column_types import TEXT_TYPES
from bookshop_ingest.common.errors import Refusal, listed
from bookshop_ingest.common.options import Options
from bookshop_ingest.contract import erased
from bookshop_ingest.contract.table import LOAD_ID, Column
from bookshop_ingest.contract.values.columns import Converters
from bookshop_ingest.ledger import erasures, loads, schema, tables
from bookshop_ingest.ledger.entries import Task
from bookshop_ingest.ledger.loads import ModeName
from bookshop_ingest.postgres.catalogue import cascading_keys, read_table
from bookshop_ingest.postgres.database import Warehouse, locked_transaction, translated_errors
from bookshop_ingest.postgres.identifiers import quote
from bookshop_ingest.postgres.stage import Stage, names_of
from bookshop_ingest.repairs.held_table import HeldTable
from bookshop_ingest.tables.row_history import RowHistory

OUT_OF_REACH = (
    "This does not reach other tables, marts until they are rebuilt, exports, partners' files, logs or backups."
)
_KEYS = "pg_temp.bookshop_erased_keys"


def erase(
    warehouse: Warehouse, table_name: str, column: str, value: str, *, is_dry_run: bool, task: Task | None = None
) -> str:
    """Erase the rows that have a value, and return what was or would be done. No text that it gives has the value."""
    with warehouse.connect() as connection, translated_errors(f"Erasing from {table_name}"):
        schema.upgrade(connection)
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
        self._checked = _checked(self._column, [self._value or None])
        if self._checked.null_count:
            raise Refusal(f"The value is empty, or is no {self._column.type.sql} as {column} is; correct it")
        history = RowHistory.of(self._connection, self._table_id)
        self._history = read_table(self._connection, history.record.name) if history else None

    def carry_out(self, task: Task) -> list[str]:
        connection, table = self._connection, self._table
        self._find_keys()
        stamp = LOAD_ID if LOAD_ID in table.columns else "null::bigint"
        by_load = connection.queue(
            f"select {stamp}, count(*) from {table.name} t where {self._is_erased} group by 1"
        ).rows
        counts = {**self._delete_from_ledger(), **self._delete_rows()}
        done = ", ".join(f"{count:,} {what}" for what, count in reversed(counts.items()))
        report = [
            f"Erasing by {self._column.name}: {done}.",
            f"No row with that value{' or one of those keys' * bool(table.key)} loads into {table.name} again.",
            OUT_OF_REACH,
        ]
        self._record(task, report, by_load)
        self._held.take_as_it_is()
        return report

    @property
    def _has_value(self) -> str:
        cell = f"t.{quote(self._column.name)}"
        if self._column.type.name in TEXT_TYPES:
            return f"""{cell}::text collate "C" ~ {sql.quote(f"^{_in_any_case(self._value)}$")}"""
        return f"{cell} = {sql.quote(self._checked.cast(pa.string())[0].as_py())}::{self._column.type.bare_sql}"

    @property
    def _is_erased(self) -> str:
        key = self._table.key
        return f"({names_of(key, 't')}) in (table {_KEYS})" if key else self._has_value

    def _find_keys(self) -> None:
        """Collect the keys of the rows that have ever had the value, since a customer's address can change."""
        table, history = self._table, self._history
        if table.key:
            places = [table.name, f"({erasures.kept(table, self._table_id)})"]
            places += [history.name] if history and self._column.name in history.columns else []
            found = " union ".join(
                f"select {names_of(table.key, 't')} from {each} t where {self._has_value}" for each in places
            )
            self._connection.queue(f"create temporary table {_KEYS} on commit drop as {found}")
            self._connection.queue(f"analyze {_KEYS}")

    def _delete_from_ledger(self) -> dict[str, int]:
        connection, table = self._connection, self._table
        kept = erasures.blank_kept_rows(
            connection, f"select * from ({erasures.kept(table, self._table_id)}) t where {self._is_erased}"
        )
        for child in self._held.children:
            rows = erasures.kept(child.table, self._table_id, child.name)
            kept += erasures.blank_kept_rows(connection, f"select * from ({rows}) t where {self._is_child(child.link)}")

        # A cell may itself be JSON, in which the value's quotes are escaped.
        is_a_cell = sql.quote(rf'"{_in_any_case(self._value, in_json=True)}\\*"')
        conditions = [f"""concat(r.raw, r.stored, to_json(r.value)) collate "C" ~ {is_a_cell}"""]
        if table.key:
            keys = Stage(connection=connection, table=table, name=_KEYS, columns=(), load_id=None, key=table.key)
            conditions.append(f"exists (select from {_KEYS} s where {keys.has_identity(table.key, 'r.identity')})")
        return {"rejects": erasures.delete_rejects(connection, self._table_id, conditions), "rows kept for undo": kept}

    def _delete_rows(self) -> dict[str, int]:
        run, table, counts = self._connection.queue, self._table, {}
        if self._history:
            counts[f"states in {self._history.name}"] = run(
                f"delete from {self._history.name} t where {self._is_erased}"
            ).count
        for child in self._held.children:
            counts[f"rows of {child.name}"] = run(
                f"delete from {child.name} t where {self._is_child(child.link)}"
            ).count
        for other, link in cascading_keys(self._connection, table):
            refers = " and ".join(f"o.{quote(own)} = t.{quote(theirs)}" for own, theirs in link.items())
            if rows := run(f"select from {other} o join {table.name} t on {refers} where {self._is_erased}").count:
                counts[f"rows of {other} that its foreign key deletes or changes"] = rows
        return counts | {f"rows of {table.name}": run(f"delete from {table.name} t where {self._is_erased}").count}

    def _is_child(self, link: Mapping[str, str]) -> str:
        return f"({names_of(link, 't')}) in (select {names_of(link.values(), 'k')} from {_KEYS} k)"

    def _record(self, task: Task, report: Sequence[str], by_load: Sequence[tuple[int | None, int]]) -> None:
        connection, table = self._connection, self._table
        [load_id], salt = loads.reserve_ids(connection), erasures.salt_of(connection, self._table_id)
        key, key_hashes = [table.columns[name] for name in table.key], []
        if key and (
            rows := connection.queue(
                f"select {', '.join(f'{quote(name)}::text' for name in table.key)} from {_KEYS}"
            ).rows
        ):
            values = {
                column.name: _checked(column, texts) for column, texts in zip(key, zip(*rows, strict=True), strict=True)
            }
            key_hashes = erased.salted(erased.as_key(key, values), salt)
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


def _checked(column: Column, texts: Sequence[str | None]) -> pa.Array:
    """Convert texts as a load would, with null for each that it would reject."""
    converters = Converters(
        Source("The value", lambda context: iter(())), Options(decimal="."), ReadContext(), FormatRules()
    )
    return converters.convert(column, Cells(pa.array(texts, pa.string())), np.arange(1, len(texts) + 1)).values


def _in_any_case(value: str, *, in_json: bool = False) -> str:
    """A regular expression for the value in any letter case. PostgreSQL's own folding depends on the locale."""

    def one(letter: str) -> str:
        forms = {each for each in (letter, letter.lower(), letter.upper(), letter.upper().lower()) if len(each) == 1}
        if len(forms) > 1:
            return f"[{''.join(sorted(forms))}]"
        escaped = re.escape(letter) if letter.isascii() and not letter.isalnum() else letter
        return rf"\\*{escaped}" if in_json and letter in '"\\/' else escaped

    return rf"\s*{''.join(map(one, value))}\s*"
