"""The SQL that takes staged rows into their table.

Statements are built from quoted identifiers and the catalogue's own text, and hold no cell values.
`s` is always the stage, and `t` the target.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Protocol

import psycopg
from psycopg import sql

from bookshop_ingest.cells.column_types import TEXT_TYPES
from bookshop_ingest.contract.mapping import GONE
from bookshop_ingest.contract.table import DELETED_AT, EXTRA, LOAD_ID, Column, Constraint, Table
from bookshop_ingest.postgres import wire
from bookshop_ingest.postgres.database import Connection
from bookshop_ingest.postgres.identifiers import quote
from bookshop_ingest.postgres.ledger import kept_rows
from bookshop_ingest.postgres.witnesses import row_hash

STAGE = "pg_temp.bookshop_stage"
ROW = "_bookshop_row"
_FAULTS = "pg_temp.bookshop_faults"
_CHANGES = "pg_temp.bookshop_changes"
OTHER_STAGE = "pg_temp.bookshop_other_stage"


def create_stage(connection: Connection, columns: Sequence[Column], marks: Iterable[str], name: str = STAGE) -> None:
    definitions = [
        f"{quote(column.name)} {column.type.sql if wire.is_native(column.type.name) else 'text'}"
        + (f" collate {column.loose_collation}" if column.loose_collation else "")
        for column in columns
    ]
    definitions += [*(f"{mark} boolean" for mark in marks), f"{ROW} bigint"]
    connection.execute(f"create temporary table {name} ({', '.join(definitions)}) on commit drop".encode())


@dataclass(frozen=True)
class Written:
    """:param places: where the first and the last of these rows lie in the table"""

    rows: int = 0
    places: Sequence[str] = ()


@dataclass(frozen=True)
class FallingVersions:
    """Lets a reload lower the versions of rows that it has not been through yet.

    :param transaction: rows that this transaction or a later one wrote are newer than the reload's read
    """

    feed_run_id: int
    transaction: int


@dataclass(frozen=True, kw_only=True)
class Precedence:
    """What decides between a staged row and a different one in the table.

    :param by_version: the higher version wins
    :param newer_loads: loads of newer deliveries, whose rows win
    :param others_are_older: a row that names any other load is known to be older than the staged one
    """

    by_version: bool = True
    falling: FallingVersions | None = None
    newer_loads: Sequence[int] = ()
    others_are_older: bool = True


@dataclass(frozen=True)
class Fault:
    """A staged row that PostgreSQL found wanting: it breaks checks, or clashes with an earlier row."""

    row: int
    checks: Sequence[Constraint]
    earlier_row: int | None
    identity: Sequence[str | None] | None


class Children(Protocol):
    """What the parents' stage needs of a child table's."""

    def differing(self) -> str:
        """Make a table of the staged parents whose children differ from those stored, and return its name."""

    def delete_with(self, parents: str, condition: str) -> None:
        """Delete the children of the rows `t` among `parents` for which the condition holds."""

    def replace(self, chosen: str) -> None:
        """Replace the children of the staged parents that this SQL lists."""


@dataclass(frozen=True)
class Stage:
    """A load's checked rows in a temporary table.

    :param columns: the staged columns that the source has a say in
    :param marks: as in the plan
    :param extra_fields: the fields of `_extra` that the source has a say in, or None for all of them
    :param unversioned: if there are any, only these columns take the values of a row with a lower version
    """

    connection: Connection
    table: Table
    columns: Sequence[Column]
    marks: Mapping[str, str]
    key: Sequence[str]
    version: str | None
    load_id: int
    extra_fields: Sequence[str] | None = None
    unversioned: Collection[str] = ()
    has_deletions: bool = False
    name: str = STAGE
    children: Sequence[Children] = ()

    @property
    def checks(self) -> list[Constraint]:
        """A row may lack a required column only if the table has that row already, which just SQL can tell."""
        required = [column.name for column in self.columns if column.is_required and column.name in self.marks]
        return [*self.table.checks, *(Constraint(f"({quote(name)} IS NOT NULL)", [name]) for name in required)]

    def count_missing(self, among: str | None = None, within: str = "true") -> tuple[int, int]:
        """The rows that the stage lacks, and all rows, of the table or of another stage."""
        [(missing, total)] = self._run(f"""
            select count(*) filter (where s.{ROW} is null and {within}), count(*) from {among or self.table.name} t
            left join (select {self.key_list("s")}, 1 as {ROW} from {STAGE} s group by {self.key_list("s")}) s
            on {self._same_key} where {"true" if among else self._is_live}
        """)
        return missing, total

    def delete_missing(self, within: str = "true") -> int:
        missing = f"not exists (select from {STAGE} s where {self._same_key}) and {within}"
        if self.table.marks_deletions:
            self._keep(None, f"{missing} and {self._is_live}", are_deleted=False)
        return self._delete(None, missing)

    def among_versions(self, latest: datetime | None) -> str:
        """SQL for the table's rows that are no older than the oldest staged one, and no newer than `latest`."""
        if not self.version:
            return "true"
        version = quote(self.version)
        bound = f" and t.{version} <= {sql.quote(latest)}" if latest else ""
        return f"t.{version} >= (select min({version}) from {STAGE} where {ROW} > 0){bound}"

    def count_changes_before(self, version: datetime | int) -> int:
        older = f"{quote(self.version or '')} < {sql.quote(version)}"
        [(count,)] = self._run(f"select count(*) from {_CHANGES} where _bookshop_change <> 'stale' and {older}")
        return int(count)

    def replace_children(self) -> None:
        for child in self.children:
            child.replace(f"select {ROW} from {_CHANGES} s where _bookshop_change <> 'stale' and not {self._is_gone}")

    def remove_rows(self, rows: Iterable[int]) -> dict[int, list[str | None]]:
        """Returns the identity of each that was still there."""
        return dict(
            self._run(f"delete from {STAGE} s where {ROW} = any({_array(rows)}) returning {ROW}, {self._identity}")
        )

    def close_rejects(self, load_ids: Sequence[int]) -> int:
        """Close the rejects of these loads whose rows, or newer versions of them, are staged. Returns how many."""
        conditions = [
            _equals_text(self.table.columns[name], f"s.{quote(name)}", f"r.identity[{number}]")
            for number, name in enumerate(self.key, 1)
        ]
        if self.version:
            theirs = f"r.identity[{len(self.key) + 1}]::{self.table.columns[self.version].type.sql}"
            conditions.append(f"coalesce(s.{quote(self.version)} >= {theirs}, true)")
        return self._run(f"""
            update bookshop_meta.rejects r set closed_by = {self.load_id} from {self.name} s
            where r.load_id = any({_array(load_ids)}) and r.closed_by is null and {" and ".join(conditions)}
        """).rowcount

    @property
    def _identity(self) -> str:
        """As a reject has it."""
        version = f"s.{quote(self.version)}::text" if self.version else "null"
        return (
            f"array[{', '.join(f's.{quote(name)}::text' for name in self.key)}, {version}]"
            if self.key
            else "null::text[]"
        )

    def keep_changing_rows(self) -> None:
        """Keep the rows that are about to be updated or marked, for `undo`."""
        if keeping := self.keeping(_CHANGES):
            self._run(keeping)

    def keeping(self, changes: str) -> str | None:
        """SQL that keeps the rows that these changes will update or mark, if the load can be undone."""
        stays = "true" if self.table.marks_deletions else f"not {self._is_gone}"
        changing = f"_bookshop_change in ('changed', 'in doubt') and {stays}"
        rows = f"select _bookshop_before from {changes} s where {changing}"
        return kept_rows.keeping(self.load_id, rows, are_deleted=False) if self._stamp else None

    def _keep(self, using: str | None, condition: str, *, are_deleted: bool) -> None:
        if self._stamp:
            tables = ", ".join(filter(None, [f"{self.table.name} t", using]))
            rows = f"select {kept_rows.as_json(self.table, 't')} from {tables} where {condition}"
            self._run(kept_rows.keeping(self.load_id, rows, are_deleted=are_deleted))

    def drop_placeholders(self) -> int:
        return self._run(f"delete from {STAGE} where {ROW} < 0").rowcount

    def delete_loads(self, load_ids: Sequence[int]) -> int:
        chosen = f"t.{LOAD_ID} = any({_array(load_ids)})"
        self._keep(None, chosen, are_deleted=True)
        return self._run(f"delete from {self.table.name} t where {chosen}").rowcount

    def has_untraced_rows(self) -> bool:
        return bool(self._run(f"select 1 from {self.table.name} where {LOAD_ID} is null limit 1").fetchone())

    def count_present(self, table_id: int) -> int:
        """How many staged rows the table holds already, from loads that the ledger does not know."""
        values = ", ".join(comparable(column, quote(column.name)) for column in self.columns)
        known_loads = f"select load_id from bookshop_meta.loads where table_id = {table_id}"
        unknown = f"where {LOAD_ID} is null or {LOAD_ID} not in ({known_loads})" if self._stamp else ""
        [(present,)] = self._run(f"""
            select count(*) from (
                select {values} from {STAGE} intersect all select {values} from {self.table.name} {unknown}
            ) as present
        """)
        return int(present)

    def create_fault_list(self) -> None:
        columns = f"{ROW} bigint primary key, broken integer[], earlier bigint, identity text[]"
        self._run(f"create temporary table {_FAULTS} ({columns}) on commit drop")

    def remove_failed_checks(self) -> int:
        return self._remove(self.failed_checks) if self.checks else 0

    @property
    def failed_checks(self) -> str:
        """A query for the rows that break checks, each with their positions among `checks`."""
        verdicts = ", ".join(f"case when not {condition_of(check)} then {n} end" for n, check in enumerate(self.checks))
        any_fails = " or ".join(f"not {condition_of(check)}" for check in self.checks)
        return f"select {ROW}, array_remove(array[{verdicts}], null) from ({self._rows_as_stored}) r where {any_fails}"

    def fill_from_earlier_rows(self) -> None:
        """Give a record that lacks a field the value that the last record before it with the same key had."""
        for column in (column for column in self.columns if column.name in self.marks):
            name, mark = quote(column.name), self.marks[column.name]
            self._run(f"""
                update {STAGE} s set {name} = latest.{name}, {mark} = false
                from (
                    select distinct on (s.{ROW}) s.{ROW}, t.{name} from {STAGE} s join {STAGE} t on {self._same_key}
                    where s.{mark} and not t.{mark} and t.{ROW} between 0 and s.{ROW} order by s.{ROW}, t.{ROW} desc
                ) as latest
                where s.{ROW} = latest.{ROW}
            """)

    def remove_repeats(self, *, later_wins: bool) -> tuple[int, int]:
        """Leave one row for each key. Returns how many went, and how many of those are faults."""
        version = [f"s.{quote(self.version)}"] if self.version else []
        order = ", ".join([*(f"{column} desc" for column in version), f"{ROW} {'desc' if later_wins else 'asc'}"])
        # One value for the whole row, since a query can select only 1,664.
        content = ", ".join(comparable(column, f"s.{quote(column.name)}") for column in self.columns)
        content += f", {self._is_gone}"
        differs = "false" if later_wins else "_bookshop_all is distinct from first_value(_bookshop_all) over rivals"
        [(removed, faults)] = self._run(f"""
            with repeated as materialized (
                select {", ".join(dict.fromkeys([*(f"s.{quote(name)}" for name in self.key), *version]))}, {ROW},
                       row({content}) as _bookshop_all
                from {STAGE} s
                where ({self.key_list("s")}) in (
                    select {self.key_list("s")} from {STAGE} s group by {self.key_list("s")} having count(*) > 1
                )
            ),
            ranked as (
                select {ROW}, row_number() over (partition by {self.key_list("s")} order by {order}) as place,
                       first_value({ROW}) over rivals as earlier, {differs} as differs
                from repeated s
                window rivals as (partition by {", ".join([self.key_list("s"), *version])} order by {ROW})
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
        return [
            Fault(row, [self.checks[n] for n in broken or ()], earlier, identity)
            for row, broken, earlier, identity in found
        ]

    def find_changes(self, precedence: Precedence) -> Counter[str]:
        """Set apart the staged rows that differ from the table, and count each kind.

        A row is new, changed, stale, or in doubt: the table's row may come from a newer delivery.
        A deletion that is neither stale nor in doubt is counted as gone.
        """
        kind = f"case when {self._is_gone} and _bookshop_change = 'changed' then 'gone' else _bookshop_change end"
        counts = self._run(f"""
            create temporary table {_CHANGES} on commit drop as {self.changes_among(STAGE, precedence)};
            select {kind}, count(*) from {_CHANGES} s group by 1
        """)
        return Counter(dict(counts.set_result(-1).fetchall()))

    def changes_among(self, rows: str, precedence: Precedence) -> str:
        """A query for those of these staged rows that differ from the table, each with its kind of change."""
        verdicts = []
        if self.version and precedence.by_version:
            staged, stored = f"s.{quote(self.version)}", f"t.{quote(self.version)}"
            older = "changed" if self.unversioned else "stale"
            verdicts.append(f"when {staged} < {stored} and not {self._may_fall(precedence.falling)} then '{older}'")
            verdicts.append(f"when {staged} > {stored} then 'changed'")
        if precedence.newer_loads and self._stamp:
            verdicts.append(f"when t.{LOAD_ID} = any({_array(precedence.newer_loads)}) then 'stale'")
            verdicts.append(f"when t.{LOAD_ID} is null then 'in doubt'")
        verdicts.append("else 'changed'" if precedence.others_are_older else "else 'in doubt'")
        is_new = f"t.{quote(self.key[0])} is null"
        differences = [
            f"{comparable(c, self._updated(c))} is distinct from {comparable(c, f't.{quote(c.name)}')}"
            for c in self._values
        ]
        differences += [f"not {self._is_live}"] * self.table.marks_deletions
        differences += [f"d{n}.{ROW} is not null" for n in range(len(self.children))]
        joins = [f"left join {child.differing()} d{n} on d{n}.{ROW} = s.{ROW}" for n, child in enumerate(self.children)]
        is_deleted = f"not {is_new} and {self._is_live}"
        differs = " or ".join([is_new, *differences])
        return f"""
            select s.*, case when {is_new} then 'new' {" ".join(verdicts)} end as _bookshop_change,
                   {kept_rows.as_json(self.table, "t") if self._stamp else "null"} as _bookshop_before
            from {rows} s left join {self.table.name} t on {self._same_key} {" ".join(joins)}
            where {f"case when s.{GONE} then {is_deleted} else {differs} end" if self.has_deletions else differs}
        """

    def delete_gone(self) -> int:
        chosen = f"{self._same_key} and s.{GONE} and _bookshop_change <> 'stale'"
        # A marked row takes the deletion's version, so that an older record cannot bring it back.
        version = quote(self.version or "")
        more = {version: f"coalesce(s.{version}, t.{version})"} if self.version else {}
        return self._delete(f"{_CHANGES} s", chosen, more)

    def _delete(self, using: str | None, condition: str, more_marks: Mapping[str, str] | None = None) -> int:
        if not self.table.marks_deletions:
            self._keep(using, condition, are_deleted=True)
            for child in self.children:
                child.delete_with(", ".join(filter(None, [f"{self.table.name} t", using])), condition)
            joined = f"using {using}" if using else ""
            return self._run(f"delete from {self.table.name} t {joined} where {condition}").rowcount
        marks = {DELETED_AT: "now()", **self._stamp, **(more_marks or {})}
        return self._run(f"""
            update {self.table.name} t set {", ".join(f"{name} = {value}" for name, value in marks.items())}
            {f"from {using}" if using else ""} where {condition} and {self._is_live}
        """).rowcount

    @property
    def _is_gone(self) -> str:
        return f"s.{GONE}" if self.has_deletions else "false"

    @property
    def _is_live(self) -> str:
        return f"(t.{DELETED_AT} is null)" if self.table.marks_deletions else "true"

    def update_changed(self) -> Written:
        return self._write(self.updating(_CHANGES))

    def updating(self, changes: str) -> str:
        """SQL that updates the rows that are among these changes."""
        assignments = {quote(column.name): self._updated(column) for column in self._values} | self._stamp
        assignments |= {DELETED_AT: "null"} if self.table.marks_deletions else {}
        # A row that has nothing but its key can still differ in its children.
        assignments = assignments or {quote(self.key[0]): f"s.{quote(self.key[0])}"}
        return f"""
            update {self.table.name} t set {", ".join(f"{name} = {value}" for name, value in assignments.items())}
            from {changes} s
            where {self._same_key} and _bookshop_change in ('changed', 'in doubt') and not {self._is_gone}
        """

    def insert_new(self) -> Written:
        return self._write(self.inserting(_CHANGES if self.key else STAGE))

    def inserting(self, rows: str) -> str:
        """SQL that inserts the new rows among some changes or, where there is no key, all of some staged rows."""
        values = {quote(column.name): self._inserted(column) for column in self.columns} | self._stamp
        return f"""
            insert into {self.table.name} as t ({", ".join(values)}) overriding system value
            select {", ".join(values.values())} from {rows} s {"where _bookshop_change = 'new'" if self.key else ""}
        """

    def has_lost_versions(self) -> bool:
        """Whether a row that was just written has another version than it was given."""
        assert self.version
        version = quote(self.version)
        return bool(
            self._run(f"""
                select 1 from {_CHANGES} s join {self.table.name} t on {self._same_key}
                where _bookshop_change <> 'stale' and not {self._is_gone}
                  and t.{version} is distinct from s.{version} limit 1
            """).fetchone()
        )

    def note_reloaded_keys(self, feed_run_id: int) -> None:
        self._run(f"""
            insert into bookshop_meta.reloaded_keys select {feed_run_id}, {self._key_hash("s")} from {STAGE} s
            on conflict do nothing
        """)

    def _may_fall(self, falling: FallingVersions | None) -> str:
        if not falling:
            return "false"
        # The age of a row from billions of transactions ago wraps around, to far below zero.
        return f"""(
            age(t.xmin) not between -1000000 and age('{falling.transaction}'::xid) and not exists (
                select from bookshop_meta.reloaded_keys
                where feed_run_id = {falling.feed_run_id} and key_hash = {self._key_hash("s")}
            )
        )"""

    def _key_hash(self, alias: str) -> str:
        return row_hash((self.table.columns[name] for name in self.key), alias)

    def _write(self, statement: str) -> Written:
        [(rows, first, last)] = self._run(f"""
            with written as ({statement} returning t.ctid as place)
            select count(*), min(place)::text, max(place)::text from written
        """)
        return Written(rows, [first, last] if rows else [])

    @property
    def _values(self) -> list[Column]:
        return [column for column in self.columns if column.name not in self.key]

    @property
    def _stamp(self) -> dict[str, str]:
        return {LOAD_ID: str(self.load_id)} if LOAD_ID in self.table.columns else {}

    @property
    def _same_key(self) -> str:
        return " and ".join(f"t.{quote(name)} = s.{quote(name)}" for name in self.key)

    def key_list(self, alias: str) -> str:
        return ", ".join(f"{alias}.{quote(name)}" for name in self.key)

    def _inserted(self, column: Column) -> str:
        return self._staged_or(column, f"({column.default or 'null'})::{column.type.sql}")

    def _updated(self, column: Column) -> str:
        if not (self.version and self.unversioned) or column.name in self.unversioned:
            return self._merged(column)
        is_older = f"s.{quote(self.version)} < t.{quote(self.version)}"
        return f"(case when {is_older} then t.{quote(column.name)} else {self._merged(column)} end)"

    def _merged(self, column: Column) -> str:
        staged, stored = f"s.{quote(column.name)}", f"t.{quote(column.name)}"
        if column.name == EXTRA and self.extra_fields is not None:
            kept = f"{stored}::jsonb - {sql.quote(list(self.extra_fields), self.connection)}::text[]"
            return f"""case
                when jsonb_typeof({stored}::jsonb) is distinct from 'object' then {staged}
                when {kept} = '{{}}' then {staged}
                else ({kept} || coalesce({staged}::jsonb, '{{}}'))::{column.type.sql}
            end"""
        return self._staged_or(column, stored)

    def _staged_or(self, column: Column, if_lacking: str) -> str:
        staged, mark = f"s.{quote(column.name)}", self.marks.get(column.name)
        return f"(case when s.{mark} then {if_lacking} else {staged} end)" if mark else staged

    @property
    def _rows_as_stored(self) -> str:
        """Each staged row with the checked columns as the table would hold them."""
        checked = {name for check in self.checks for name in check.columns}
        derived = [c for c in self.table.columns.values() if c.generated and _plain_default(c) and c.name in checked]
        needed = [c for c in self.table.columns.values() if c not in derived and (derived or c.name in checked)]
        values = "".join(f", {self._as_stored(column)} as {quote(column.name)}" for column in needed)
        # PostgreSQL drops the join when no value comes from it.
        join = f"left join {self.table.name} t on {self._same_key}" if self.key else ""
        generated = "".join(f", {column.default} as {quote(column.name)}" for column in derived)
        return (
            f"select *{generated} from (select s.{ROW}{values} from {self.name} s {join} where not {self._is_gone}) r"
        )

    def _as_stored(self, column: Column) -> str:
        default = None if column.generated else _plain_default(column)
        value = f"({self._stamp.get(column.name) or default or 'null'})::{column.type.sql}"
        if self.key:
            value = f"case when t.{quote(self.key[0])} is null then {value} else t.{quote(column.name)} end"
        return self._staged_or(column, value) if column in self.columns else value

    def _remove(self, faults: str) -> int:
        return self._run(f"""
            with faults ({ROW}, broken) as materialized ({faults}),
            removed as (
                delete from {STAGE} s where {ROW} in (select {ROW} from faults)
                returning {ROW}, {self._identity} as identity
            )
            insert into {_FAULTS} select {ROW}, broken, null, identity from faults join removed using ({ROW})
        """).rowcount

    def _run(self, statement: str) -> psycopg.Cursor[tuple[Any, ...]]:
        return self.connection.execute(statement.encode())


def _equals_text(column: Column, value: str, text: str) -> str:
    """A UUID, a time or a number has several spellings, so the text is read as one. Other text may not be valid."""
    is_checked = wire.is_native(column.type.name) and column.type.name not in (*TEXT_TYPES, "isbn", "enum")
    return f"{value} = {text}::{column.type.bare_sql}" if is_checked else f"{value}::text = {text}"


def _plain_default(column: Column) -> str | None:
    """A check must not use up a sequence. PostgreSQL checks such a column when it writes the row."""
    return column.default if column.default and "nextval(" not in column.default else None


def comparable(column: Column, value: str) -> str:
    """Some types, such as json, have no equality. Some, such as citext, overlook a change, as a collation can."""
    is_exact = wire.is_native(column.type.name) and column.type.name != "json" and not column.loose_collation
    return value if is_exact else f'({value})::text collate "C"'


def condition_of(check: Constraint) -> str:
    if check.of_domain:
        return f"(select {check.condition} from (select r.{quote(check.columns[0])} as value) v)"
    return f"({check.condition})"


def _array(load_ids: Iterable[int]) -> str:
    return f"'{{{','.join(map(str, load_ids))}}}'::bigint[]"
