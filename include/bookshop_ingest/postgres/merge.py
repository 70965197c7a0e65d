"""The SQL that takes staged rows into their table.

Statements are built from quoted identifiers and the catalogue's own text, and hold no cell values.
`s` is always the stage, and `t` the target.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import psycopg

from bookshop_ingest.contract.table import LOAD_ID, Column, Constraint, Table
from bookshop_ingest.postgres import wire
from bookshop_ingest.postgres.database import Connection
from bookshop_ingest.postgres.identifiers import quote

STAGE = "pg_temp.bookshop_stage"
ROW = "_bookshop_row"
_FAULTS = "pg_temp.bookshop_faults"
_CHANGES = "pg_temp.bookshop_changes"


def create_stage(connection: Connection, columns: Sequence[Column], marks: Iterable[str]) -> None:
    definitions = [f"{quote(c.name)} {c.type.sql if wire.is_native(c.type.name) else 'text'}" for c in columns]
    definitions += [*(f"{mark} boolean" for mark in marks), f"{ROW} bigint"]
    connection.execute(f"create temporary table {STAGE} ({', '.join(definitions)}) on commit drop".encode())


@dataclass(frozen=True)
class Fault:
    """A staged row that PostgreSQL found wanting: it breaks a check, or clashes with an earlier row."""

    row: int
    check: Constraint | None
    earlier_row: int | None


@dataclass(frozen=True)
class Merge:
    """
    :param columns: the staged columns that the source has a say in
    :param self_filling: as in the plan
    """

    connection: Connection
    table: Table
    columns: Sequence[Column]
    self_filling: Mapping[str, str]
    key: Sequence[str]
    version: str | None
    load_id: int

    def count_missing(self) -> tuple[int, int]:
        """The table's rows that the stage lacks, and all its rows."""
        [(missing, total)] = self._run(f"""
            select count(*) filter (where s.{ROW} is null), count(*) from {self.table.name} t
            left join (select {self._keys("s")}, 1 as {ROW} from {STAGE} s group by {self._keys("s")}) s
            on {self._same_key}
        """)
        return missing, total

    def delete_missing(self) -> int:
        return self._run(
            f"delete from {self.table.name} t where not exists (select from {STAGE} s where {self._same_key})"
        ).rowcount

    def drop_placeholders(self) -> int:
        return self._run(f"delete from {STAGE} where {ROW} < 0").rowcount

    def delete_loads(self, load_ids: Sequence[int]) -> int:
        return self._run(f"delete from {self.table.name} where {LOAD_ID} = any({_array(load_ids)})").rowcount

    def create_fault_list(self) -> None:
        columns = f"{ROW} bigint primary key, broken integer, earlier bigint"
        self._run(f"create temporary table {_FAULTS} ({columns}) on commit drop")

    def remove_failed_checks(self) -> int:
        if not self.table.checks:
            return 0
        verdicts = " ".join(f"when not {_condition(check)} then {n}" for n, check in enumerate(self.table.checks))
        return self._remove(f"""
            select {ROW}, broken, null::bigint as earlier
            from (select {ROW}, case {verdicts} end as broken from ({self._rows_as_stored}) r) r
            where broken is not null
        """)

    def remove_repeats(self, *, later_wins: bool) -> tuple[int, int]:
        """Leave one row for each key. Returns how many went, and how many of those are faults."""
        version = [f"s.{quote(self.version)}"] if self.version else []
        order = ", ".join([*(f"{column} desc" for column in version), f"{ROW} {'desc' if later_wins else 'asc'}"])
        values = [_comparable(column, f"s.{quote(column.name)}") for column in self.columns]
        differs = " or ".join(f"{value} is distinct from first_value({value}) over rivals" for value in values)
        [(removed, faults)] = self._run(f"""
            with ranked as (
                select {ROW}, row_number() over (partition by {self._keys("s")} order by {order}) as place,
                       first_value({ROW}) over rivals as earlier, {"false" if later_wins else differs} as differs
                from {STAGE} s
                where ({self._keys("s")}) in (
                    select {self._keys("s")} from {STAGE} s group by {self._keys("s")} having count(*) > 1
                )
                window rivals as (partition by {", ".join([self._keys("s"), *version])} order by {ROW})
            ),
            removed as (
                delete from {STAGE} where {ROW} in (select {ROW} from ranked where place > 1) returning 1
            ),
            faults as (insert into {_FAULTS} select {ROW}, null, earlier from ranked where differs returning 1)
            select (select count(*) from removed), (select count(*) from faults)
        """)
        return removed, faults

    def faults_between(self, first_row: int, last_row: int) -> list[Fault]:
        found = self._run(f"select * from {_FAULTS} where {ROW} between {first_row} and {last_row} order by 1")
        return [Fault(row, None if n is None else self.table.checks[n], earlier) for row, n, earlier in found]

    def find_changes(self, *, by_version: bool, newer_loads: Sequence[int], traceable: bool) -> Counter[str]:
        """Set apart the staged rows that differ from the table, and count each kind.

        A row is new, changed, stale, or in doubt: the table's row may come from a newer file.
        """
        verdicts = []
        if self.version and by_version:
            staged, stored = f"s.{quote(self.version)}", f"t.{quote(self.version)}"
            verdicts.append(f"when {staged} < {stored} then 'stale' when {staged} > {stored} then 'changed'")
        if newer_loads and LOAD_ID in self.table.columns:
            verdicts.append(f"when t.{LOAD_ID} = any({_array(newer_loads)}) then 'stale'")
        verdicts.append("else 'in doubt'" if newer_loads and not traceable else "else 'changed'")
        is_new = f"t.{quote(self.key[0])} is null"
        differences = [
            f"{_comparable(c, self._updated(c))} is distinct from {_comparable(c, f't.{quote(c.name)}')}"
            for c in self._values
        ]
        self._run(f"""
            create temporary table {_CHANGES} on commit drop as
            select s.*, case when {is_new} then 'new' {" ".join(verdicts)} end as _bookshop_change
            from {STAGE} s left join {self.table.name} t on {self._same_key}
            where {" or ".join([is_new, *differences])}
        """)
        return Counter(dict(self._run(f"select _bookshop_change, count(*) from {_CHANGES} group by 1").fetchall()))

    def update_changed(self) -> int:
        assignments = {quote(column.name): self._updated(column) for column in self._values} | self._stamp
        return self._run(f"""
            update {self.table.name} t set {", ".join(f"{name} = {value}" for name, value in assignments.items())}
            from {_CHANGES} s where {self._same_key} and _bookshop_change = 'changed'
        """).rowcount

    def insert_new(self) -> int:
        values = {quote(column.name): self._inserted(column) for column in self.columns} | self._stamp
        rows = f"{_CHANGES} s where _bookshop_change = 'new'" if self.key else f"{STAGE} s"
        return self._run(
            f"insert into {self.table.name} ({', '.join(values)}) select {', '.join(values.values())} from {rows}"
        ).rowcount

    @property
    def _values(self) -> list[Column]:
        return [column for column in self.columns if column.name not in self.key]

    @property
    def _stamp(self) -> dict[str, str]:
        return {LOAD_ID: str(self.load_id)} if LOAD_ID in self.table.columns else {}

    @property
    def _same_key(self) -> str:
        return " and ".join(f"t.{quote(name)} = s.{quote(name)}" for name in self.key)

    def _keys(self, alias: str) -> str:
        return ", ".join(f"{alias}.{quote(name)}" for name in self.key)

    def _inserted(self, column: Column) -> str:
        return self._staged_or(column, f"({column.default})::{column.type.sql}")

    def _updated(self, column: Column) -> str:
        return self._staged_or(column, f"t.{quote(column.name)}")

    def _staged_or(self, column: Column, if_lacking: str) -> str:
        staged, mark = f"s.{quote(column.name)}", self.self_filling.get(column.name)
        return f"(case when s.{mark} then {if_lacking} else {staged} end)" if mark else staged

    @property
    def _rows_as_stored(self) -> str:
        """Each staged row with the checked columns as the table would hold them."""
        checked = {name for check in self.table.checks for name in check.columns}
        derived = [c for c in self.table.columns.values() if c.generated and _plain_default(c) and c.name in checked]
        needed = [c for c in self.table.columns.values() if c not in derived and (derived or c.name in checked)]
        values = "".join(f", {self._as_stored(column)} as {quote(column.name)}" for column in needed)
        # PostgreSQL drops the join when no value comes from it.
        join = f"left join {self.table.name} t on {self._same_key}" if self.key else ""
        generated = "".join(f", {column.default} as {quote(column.name)}" for column in derived)
        return f"select *{generated} from (select s.{ROW}{values} from {STAGE} s {join}) r"

    def _as_stored(self, column: Column) -> str:
        default = None if column.generated else _plain_default(column)
        value = f"({self._stamp.get(column.name) or default or 'null'})::{column.type.sql}"
        if self.key:
            value = f"case when t.{quote(self.key[0])} is null then {value} else t.{quote(column.name)} end"
        return self._staged_or(column, value) if column in self.columns else value

    def _remove(self, faults: str) -> int:
        return self._run(f"""
            with faults as (insert into {_FAULTS} {faults} returning {ROW})
            delete from {STAGE} where {ROW} in (select {ROW} from faults)
        """).rowcount

    def _run(self, statement: str) -> psycopg.Cursor[tuple[Any, ...]]:
        return self.connection.execute(statement.encode())


def _plain_default(column: Column) -> str | None:
    """A check must not use up a sequence. PostgreSQL checks such a column when it writes the row."""
    return column.default if column.default and "nextval(" not in column.default else None


def _comparable(column: Column, value: str) -> str:
    """Some types, such as json, have no equality, and some, such as citext, overlook a change."""
    return value if wire.is_native(column.type.name) and column.type.name != "json" else f"{value}::text"


def _condition(check: Constraint) -> str:
    if check.of_domain:
        return f"(select {check.condition} from (select r.{quote(check.columns[0])} as value) v)"
    return f"({check.condition})"


def _array(load_ids: Iterable[int]) -> str:
    return f"'{{{','.join(map(str, load_ids))}}}'::bigint[]"
