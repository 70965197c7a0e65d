"""A load's checked rows in a temporary table, and the pieces of SQL from which statements on them are built.

Statements are built from quoted identifiers and the catalogue's own text, and hold no cell values.
`s` is always the stage, and `t` the target.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from psycopg import sql

from bookshop_ingest.cells.column_types import TEXT_TYPES
from bookshop_ingest.contract.mapping import GONE
from bookshop_ingest.contract.table import DELETED_AT, EXTRA, LOAD_ID, Column, Table
from bookshop_ingest.postgres import wire
from bookshop_ingest.postgres.connection import Connection, Queued
from bookshop_ingest.postgres.identifiers import quote

# A row's number in its source. Rows numbered 0 or less are placeholders, which hold only a key or a period.
ROW = "_bookshop_row"


def empty_table(connection: Connection, purpose: str, definition: str, *, is_altered: bool = False) -> str:
    """An empty temporary table. The loads of a transaction use it in turn, as making one costs more than a small file.

    :param is_altered: the caller changes its definition, so it is of no use to the next load
    """
    name = f"pg_temp.bookshop_{hashlib.sha256(f'{purpose} {definition}'.encode()).hexdigest()[:16]}"
    if is_altered:
        connection.queue(f"drop table if exists {name}")
    if is_altered or not connection.temporary_tables.get(name):
        connection.queue(f"create temporary table if not exists {name} ({definition}) on commit drop")
        connection.queue(f"delete from {name}")
    connection.temporary_tables[name] = False
    return name


def empty_used_tables(connection: Connection) -> None:
    """Queue the emptying of the temporary tables. It goes with a load's last statements, and so costs no round trip."""
    for name in [name for name, is_empty in connection.temporary_tables.items() if not is_empty]:
        connection.queue(f"delete from {name}")
        connection.temporary_tables[name] = True


def create_stage(connection: Connection, purpose: str, columns: Sequence[Column], flags: Iterable[str]) -> str:
    """A table for COPY to fill, in which the types that Bookshop does not check are text at first."""
    definitions = [
        f"{quote(column.name)} {column.type.sql if wire.is_native(column.type.name) else 'text'}"
        + (f" collate {column.loose_collation}" if column.loose_collation else "")
        for column in columns
    ]
    definitions += [*(f"{flag} boolean" for flag in flags), f"{ROW} bigint"]
    has_rare_types = not all(wire.is_native(column.type.name) for column in columns)
    return empty_table(connection, purpose, ", ".join(definitions), is_altered=has_rare_types)


@dataclass(frozen=True, kw_only=True)
class Stage:
    """A temporary table of checked rows, and the table that they are meant for.

    :param columns: the staged columns that the source has a say in
    :param lacking_flags: as in the plan
    :param load_id: what written rows get as their `_load_id`, or None to leave that to `columns`
    :param extra_fields: the fields of `_extra` that the source has a say in, or None for all of them
    :param most_rows: how many rows were copied in, if that is known
    :param is_small_part: the table is known to have many times as many
    :param unspared_keys: a table of the stored keys other than those of the rows that the cache has left out
    """

    connection: Connection
    table: Table
    name: str
    columns: Sequence[Column]
    load_id: int | None
    lacking_flags: Mapping[str, str] = field(default_factory=dict)
    key: Sequence[str] = ()
    version: str | None = None
    period: Sequence[str] = ()
    extra_fields: Sequence[str] | None = None
    has_deletions: bool = False
    most_rows: int | None = None
    is_small_part: bool = False
    unspared_keys: str | None = None

    def sized(self, table: str) -> str:
        """SQL for a table with no more rows than the stage, limited so that PostgreSQL knows how few they are."""
        return f"(select * from {table} limit {'all' if self.most_rows is None else self.most_rows})"

    def run(self, statement: str) -> Queued:
        return self.connection.queue(statement)

    def remove(self, condition: str) -> tuple[int, int]:
        """Delete some staged rows `s`. Returns how many went, and how many of those were no placeholders."""
        [(removed, real)] = self.run(f"""
            with removed as (delete from {self.name} s where {condition} returning {ROW})
            select count(*), count(*) filter (where {ROW} > 0) from removed
        """).rows
        return removed, real

    def remove_numbered(self, rows: Iterable[int]) -> dict[int, list[str | None]]:
        """Delete the staged rows that have these numbers, and return the identity of each by its number."""
        removing = f"delete from {self.name} s where {ROW} = any({id_array(rows)}) returning {ROW}, {self.identity}"
        return dict(self.run(removing).rows)

    @property
    def all_keys(self) -> str:
        """SQL for a table of the keys, versions and periods of all the source's rows, whether staged or spared."""
        if not self.unspared_keys:
            return self.name
        listed = ", ".join(map(quote, dict.fromkeys(filter(None, self.identity_columns))))
        spared = f"select {listed} from {self.table.name} t where not {self.is_unspared}"
        return f"(select {listed} from {self.name} union all {spared})"

    @property
    def is_unspared(self) -> str:
        """SQL for whether the stored row `t` is none of those that the cache has left out of the stage."""
        return f"exists (select from {self.unspared_keys} s where {self.same_key})" if self.unspared_keys else "true"

    @property
    def is_placeholder(self) -> str:
        """SQL for whether the staged row holds only the key or the period of a rejected row."""
        return f"{ROW} <= 0"

    @property
    def value_columns(self) -> list[Column]:
        return [column for column in self.columns if column.name not in self.key]

    @property
    def stamp(self) -> dict[str, str]:
        """The value for `_load_id`, by that name, or nothing if the table lacks the column."""
        return {LOAD_ID: str(self.load_id)} if LOAD_ID in self.table.columns and self.load_id is not None else {}

    @property
    def same_key(self) -> str:
        """SQL for whether the stored row `t` and the staged row `s` have the same key."""
        return equal_in(self.key, "t", "s")

    @property
    def is_gone(self) -> str:
        """SQL for whether the staged row is a deletion."""
        return f"s.{GONE}" if self.has_deletions else "false"

    @property
    def is_live(self) -> str:
        """SQL for whether the stored row is not marked as deleted."""
        return f"(t.{DELETED_AT} is null)" if self.table.marks_deletions else "true"

    @property
    def identity_columns(self) -> list[str | None]:
        return [*((*self.key, self.version) if self.key else ()), *self.period]

    @property
    def identity(self) -> str:
        """SQL for the staged row's key, version and period as texts, which is how a reject stores them."""
        texts = [f"s.{quote(name)}::text" if name else "null" for name in self.identity_columns]
        return f"array[{', '.join(texts)}]" if texts else "null::text[]"

    def has_identity(self, names: Sequence[str], identity: str, alias: str = "s") -> str:
        """SQL for whether a row has the values for these columns that a reject's identity holds as text."""
        return " and ".join(
            _equals_text(
                self.table.columns[name],
                f"{alias}.{quote(name)}",
                f"{identity}[{self.identity_columns.index(name) + 1}]",
            )
            for name in names
        )

    def inserting(self, rows: str) -> str:
        """The statement that inserts some staged rows `s`."""
        values = {
            quote(column.name): self.staged_or(column, f"({column.default or 'null'})::{column.type.sql}")
            for column in self.columns
        } | self.stamp
        return f"""
            insert into {self.table.name} as t ({", ".join(values)}) overriding system value
            select {", ".join(values.values())} from {rows}
        """

    def merged(self, column: Column) -> str:
        """The value that the staged row gives a stored row's column."""
        staged, stored = f"s.{quote(column.name)}", f"t.{quote(column.name)}"
        if column.name == EXTRA and self.extra_fields is not None:
            kept = f"{stored}::jsonb - {sql.quote(list(self.extra_fields))}::text[]"
            return f"""case
                when jsonb_typeof({stored}::jsonb) is distinct from 'object' then {staged}
                when {kept} = '{{}}' then {staged}
                else ({kept} || coalesce({staged}::jsonb, '{{}}'))::{column.type.sql}
            end"""
        return self.staged_or(column, stored)

    def staged_or(self, column: Column, if_lacking: str) -> str:
        """SQL for the staged value, or for another one in a row that lacks the column."""
        staged, mark = f"s.{quote(column.name)}", self.lacking_flags.get(column.name)
        return f"(case when s.{mark} then {if_lacking} else {staged} end)" if mark else staged


def names_of(names: Iterable[str], alias: str) -> str:
    return ", ".join(f"{alias}.{quote(name)}" for name in names)


def any_of(conditions: Iterable[str]) -> str:
    return f"({' or '.join(conditions) or 'false'})"


def all_of(conditions: Iterable[str]) -> str:
    return f"({' and '.join(conditions) or 'true'})"


def any_flag(flags: Iterable[str]) -> str:
    """SQL for whether the staged row has any of these flags."""
    return any_of(f"s.{flag}" for flag in flags)


def equal_in(names: Iterable[str], one: str, other: str) -> str:
    return " and ".join(f"{one}.{quote(name)} = {other}.{quote(name)}" for name in names)


def assignments(values: Mapping[str, str]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in values.items())


def id_array(ids: Iterable[int]) -> str:
    return f"'{{{','.join(map(str, ids))}}}'::bigint[]"


def comparable(column: Column, value: str) -> str:
    """SQL for a value in a form that compares exactly.

    Some types, such as json, have no equality. Others, such as citext, overlook a change, as a collation can.
    """
    is_exact = wire.is_native(column.type.name) and column.type.name != "json" and not column.loose_collation
    return value if is_exact else f'({value})::text collate "C"'


def differs(column: Column, one: str, other: str) -> str:
    return f"{comparable(column, one)} is distinct from {comparable(column, other)}"


def as_one_value(columns: Iterable[Column], alias: str) -> str:
    """SQL for these columns as one value to compare or group by, since a query can select only 1,664 values."""
    # Unlike single values, rows are alike only if their types are, so a domain is taken for the type beneath it.
    values = (comparable(column, f"{alias}.{quote(column.name)}::{column.type.sql}") for column in columns)
    return f"row({', '.join(values)})"


def as_json(table: Table, alias: str) -> str:
    """SQL for a whole row as one object. A JSON column goes in as text, or its `null` would come back as NULL."""
    if not any(column.is_json for column in table.columns.values()):
        return f"row_to_json({alias}.*)"
    values = [f"{alias}.{quote(name)}{'::text' if column.is_json else ''}" for name, column in table.columns.items()]
    return f"(select row_to_json(whole.*) from (select {', '.join(values)}) as whole)"


def _equals_text(column: Column, value: str, text: str) -> str:
    """SQL for whether a value equals a text. A UUID, a time or a number has several spellings, so it is cast."""
    is_checked = wire.is_native(column.type.name) and column.type.name not in (*TEXT_TYPES, "isbn", "enum")
    return f"{value} = {text}::{column.type.bare_sql}" if is_checked else f"{value}::text = {text}"
