"""The staged rows that only PostgreSQL can find wanting: those that break a check, or repeat a key."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from bookshop_ingest.contract.table import Column, Constraint
from bookshop_ingest.postgres.identifiers import quote
from bookshop_ingest.postgres.numbered_keys import temporary_table
from bookshop_ingest.postgres.stage import ROW, Stage, as_one_value, empty_table, id_array, names_of


@dataclass(frozen=True)
class Fault:
    """A staged row that breaks a check, or repeats a key with other values.

    :param earlier_row: the row with the same key and other values, if it breaks no check
    """

    row: int
    checks: Sequence[Constraint]
    earlier_row: int | None
    identity: Sequence[str | None] | None


def checks_of(stage: Stage) -> list[Constraint]:
    """The table's checks, and one for each required column that some rows lack.

    A row may lack such a column only if the table has that row already, which only SQL can tell.
    """
    required = [column.name for column in stage.columns if column.is_required and column.name in stage.lacking_flags]
    return [*stage.table.checks, *(Constraint(f"({quote(name)} IS NOT NULL)", [name]) for name in required)]


def failing_rows(stage: Stage) -> str:
    """A query for the rows that break checks, each with their positions among `checks_of`."""
    broken = [f"not {_condition(check)}" for check in checks_of(stage)]
    positions = ", ".join(f"case when {condition} then {position} end" for position, condition in enumerate(broken))
    return (
        f"select {ROW}, array_remove(array[{positions}], null) from ({_as_stored(stage)}) r where {' or '.join(broken)}"
    )


def passes_checks(stage: Stage) -> str:
    """SQL for whether a staged row breaks no check."""
    return f"{ROW} not in (select {ROW} from ({failing_rows(stage)}) as bad)" if checks_of(stage) else "true"


class Faults:
    """Takes the faulty rows out of a stage, and lists them in a temporary table."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        columns = f"{ROW} bigint primary key, broken integer[], earlier bigint, identity text[]"
        self._list = empty_table(stage.connection, "faults", columns)

    def remove_failed_checks(self) -> int:
        stage = self._stage
        if not checks_of(stage):
            return 0
        return stage.run(f"""
            with faults ({ROW}, broken) as materialized ({failing_rows(stage)}),
            removed as (
                delete from {stage.name} s where {ROW} in (select {ROW} from faults)
                returning {ROW}, {stage.identity} as identity
            )
            insert into {self._list} select {ROW}, broken, null, identity from faults join removed using ({ROW})
        """).count

    def remove_repeats(self, page_starts: Sequence[int], *, later_wins: bool) -> tuple[int, int]:
        """Leave one row for each key. Returns how many went, and how many of those are faults.

        :param page_starts: where the later row wins, rows of one page must still agree
        """
        stage, key = self._stage, names_of(self._stage.key, "s")
        key_and_version = names_of(dict.fromkeys(filter(None, [*stage.key, stage.version])), "s")
        by_version = f"s.{quote(stage.version)} desc, " if stage.version else ""
        page = ""
        if page_starts:
            page = f", width_bucket({ROW}, {id_array(page_starts)})"
        elif later_wins:
            page = f", {ROW}"
        [(removed, faults)] = stage.run(f"""
            with repeated as materialized (
                select {key_and_version}, {ROW},
                       row({as_one_value(stage.columns, "s")}, {stage.is_gone}) as _bookshop_all
                from {stage.name} s
                where ({key}) in (select {key} from {stage.name} s group by {key} having count(*) > 1)
            ),
            compared as (
                select *, first_value({ROW}) over rivals as _bookshop_earlier,
                       _bookshop_all is distinct from first_value(_bookshop_all) over rivals as _bookshop_differs
                from repeated s window rivals as (partition by {key_and_version}{page} order by {ROW})
            ),
            ranked as (
                select {ROW}, _bookshop_earlier as earlier, _bookshop_differs as differs, row_number() over (
                    partition by {key} order by {by_version}_bookshop_differs, {ROW} {"desc" if later_wins else "asc"}
                ) as place
                from compared s
            ),
            removed as (delete from {stage.name} where {ROW} in (select {ROW} from ranked where place > 1) returning 1),
            faults as (insert into {self._list} select {ROW}, null, earlier from ranked where differs returning 1)
            select (select count(*) from removed), (select count(*) from faults)
        """).rows
        return removed, faults

    def between(self, first_row: int, last_row: int) -> list[Fault]:
        checks = checks_of(self._stage)
        found = self._stage.run(f"select * from {self._list} where {ROW} between {first_row} and {last_row} order by 1")
        return [
            Fault(row, [checks[n] for n in broken or ()], earlier, identity)
            for row, broken, earlier, identity in found.rows
        ]


def earlier_versions(stage: Stage, *, later_wins: bool) -> str:
    """Make a table with one staged row for each version of a key but its highest, and return its name."""
    key, version = names_of(stage.key, "s"), f"s.{quote(stage.version or '')}"
    return temporary_table(
        stage.connection,
        f"""
        select distinct on ({key}, {version}) s.* from (
            select *, max({version}) over (partition by {key}) as _bookshop_highest from {stage.name} s
        ) s
        where {version} < _bookshop_highest order by {key}, {version}, {ROW} {"desc" if later_wins else "asc"}
        """,
    )


def fill_from_earlier_rows(stage: Stage) -> None:
    """Give a record that lacks a field the value that the last record before it with the same key had."""
    for column in (column for column in stage.columns if column.name in stage.lacking_flags):
        name, mark = quote(column.name), stage.lacking_flags[column.name]
        stage.run(f"""
            update {stage.name} s set {name} = latest.{name}, {mark} = false
            from (
                select distinct on (s.{ROW}) s.{ROW}, t.{name}
                from {stage.name} s join {stage.name} t on {stage.same_key}
                where s.{mark} and not t.{mark} and t.{ROW} between 0 and s.{ROW} order by s.{ROW}, t.{ROW} desc
            ) as latest
            where s.{ROW} = latest.{ROW}
        """)


def _as_stored(stage: Stage) -> str:
    """Each staged row with the checked columns as the table would hold them."""
    checked = {name for check in checks_of(stage) for name in check.columns}
    columns = stage.table.columns.values()
    derived = [column for column in columns if column.generated and _plain_default(column) and column.name in checked]
    needed = [column for column in columns if column not in derived and (derived or column.name in checked)]
    values = "".join(f", {_stored_value(stage, column)} as {quote(column.name)}" for column in needed)
    generated = "".join(f", {column.default} as {quote(column.name)}" for column in derived)
    # PostgreSQL drops the join when no value comes from it.
    join = f"left join {stage.table.name} t on {stage.same_key}" if stage.key else ""
    return f"select *{generated} from (select s.{ROW}{values} from {stage.name} s {join} where not {stage.is_gone}) r"


def _stored_value(stage: Stage, column: Column) -> str:
    default = None if column.generated else _plain_default(column)
    value = f"({stage.stamp.get(column.name) or default or 'null'})::{column.type.sql}"
    if stage.key:
        value = f"case when t.{quote(stage.key[0])} is null then {value} else t.{quote(column.name)} end"
    return stage.staged_or(column, value) if column in stage.columns else value


def _plain_default(column: Column) -> str | None:
    """The column's default, unless it draws on a sequence, which a mere check must not use up."""
    return column.default if column.default and "nextval(" not in column.default else None


def _condition(check: Constraint) -> str:
    if check.of_domain:
        return f"(select {check.condition} from (select r.{quote(check.columns[0])} as value) v)"
    return f"({check.condition})"
