"""Finding and deleting the rows that have one value. `t` is such a row, and `r` a reject."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from psycopg import sql

from bookshop_ingest.cells.column_types import TEXT_TYPES
from bookshop_ingest.contract.table import LOAD_ID, Column, Table
from bookshop_ingest.postgres.catalogue import cascading_keys
from bookshop_ingest.postgres.connection import Connection, Row
from bookshop_ingest.postgres.identifiers import quote
from bookshop_ingest.postgres.stage import Stage, names_of

_KEYS = "pg_temp.bookshop_erased_keys"


@dataclass(frozen=True)
class RowsToErase:
    """The rows of one table that have, or have ever had, a value.

    :param value: as the user wrote it
    :param checked_value: as a load would store it
    """

    connection: Connection
    table: Table
    column: Column
    value: str
    checked_value: str

    def find_keys(self, places: Sequence[str]) -> None:
        """Collect the keys that have had the value in any of these tables or queries, as an address can change."""
        found = " union ".join(
            f"select {names_of(self.table.key, 't')} from {each} t where {self._has_value}" for each in places
        )
        self.connection.queue(f"create temporary table {_KEYS} on commit drop as {found}")
        self.connection.queue(f"analyze {_KEYS}")

    def keys_as_text(self) -> list[Row]:
        return self.connection.queue(
            f"select {', '.join(f'{quote(name)}::text' for name in self.table.key)} from {_KEYS}"
        ).rows

    def count_by_load(self) -> list[Row]:
        stamp = LOAD_ID if LOAD_ID in self.table.columns else "null::bigint"
        return self.connection.queue(
            f"select {stamp}, count(*) from {self.table.name} t where {self._is_erased} group by 1"
        ).rows

    def among(self, rows: str, link: Mapping[str, str] | None = None) -> str:
        """A query for those of some rows that are to be erased or, given a child table's link, for their children."""
        return f"select * from ({rows}) t where {self._is_child(link) if link else self._is_erased}"

    def conditions_on_rejects(self) -> list[str]:
        """SQL for each way in which a reject may be one of these rows."""
        # A cell may itself be JSON, in which the value's quotes are escaped.
        is_a_cell = sql.quote(rf'"{_in_any_case(self.value, in_json=True)}\\*"')
        conditions = [f"""concat(r.raw, r.stored, to_json(r.value)) collate "C" ~ {is_a_cell}"""]
        if key := self.table.key:
            keys = Stage(connection=self.connection, table=self.table, name=_KEYS, columns=(), load_id=None, key=key)
            conditions.append(f"exists (select from {_KEYS} s where {keys.has_identity(key, 'r.identity')})")
        return conditions

    def delete_from(self, name: str, link: Mapping[str, str] | None = None) -> int:
        """Delete the rows from the table or its history or, given a child table's link, their children from that."""
        return self.connection.queue(
            f"delete from {name} t where {self._is_child(link) if link else self._is_erased}"
        ).count

    def count_cascades(self) -> dict[str, int]:
        """How many rows of each other table its foreign key will delete or change."""
        counts = {}
        for other, link in cascading_keys(self.connection, self.table):
            refers = " and ".join(f"o.{quote(own)} = t.{quote(theirs)}" for own, theirs in link.items())
            query = f"select from {other} o join {self.table.name} t on {refers} where {self._is_erased}"
            if rows := self.connection.queue(query).count:
                counts[other] = rows
        return counts

    @property
    def _has_value(self) -> str:
        cell = f"t.{quote(self.column.name)}"
        if self.column.type.name in TEXT_TYPES:
            return f"""{cell}::text collate "C" ~ {sql.quote(f"^{_in_any_case(self.value)}$")}"""
        return f"{cell} = {sql.quote(self.checked_value)}::{self.column.type.bare_sql}"

    @property
    def _is_erased(self) -> str:
        key = self.table.key
        return f"({names_of(key, 't')}) in (table {_KEYS})" if key else self._has_value

    def _is_child(self, link: Mapping[str, str]) -> str:
        return f"({names_of(link, 't')}) in (select {names_of(link.values(), 'k')} from {_KEYS} k)"


def _in_any_case(value: str, *, in_json: bool = False) -> str:
    """A regular expression for the value in any letter case. PostgreSQL's own folding depends on the locale."""

    def one(letter: str) -> str:
        forms = {each for each in (letter, letter.lower(), letter.upper(), letter.upper().lower()) if len(each) == 1}
        if len(forms) > 1:
            return f"[{''.join(sorted(forms))}]"
        escaped = re.escape(letter) if letter.isascii() and not letter.isalnum() else letter
        return rf"\\*{escaped}" if in_json and letter in '"\\/' else escaped

    return rf"\s*{''.join(map(one, value))}\s*"
