"""Comparing a stage's periods with the table's. A period is a row's values in the columns of `replace_by`."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from psycopg import sql

from bookshop_ingest.postgres import comparing
from bookshop_ingest.postgres.faults import passes_checks
from bookshop_ingest.postgres.identifiers import quote
from bookshop_ingest.postgres.stage import ROW, Stage, all_of, any_flag, as_one_value, equal_in, names_of


def is_staged(stage: Stage, names: Sequence[str] = ()) -> str:
    """SQL for whether the stored row `t` is in the period of a staged row.

    :param names: only these of the period's columns
    """
    names = names or stage.period
    return f"({names_of(names, 't')}) in (select {names_of(names, 's')} from {stage.name} s)"


def is_moved_out(stage: Stage, period_flags: Sequence[str], key_flags: Sequence[str]) -> str:
    """SQL for whether a good staged row moves the stored row `t` into a period that a newer load has replaced."""
    is_no_older = f"s.{quote(stage.version)} >= t.{quote(stage.version)}" if stage.version else "true"
    return f"""exists (
        select from {stage.name} s
        where {stage.same_key} and {ROW} > 0 and not ({equal_in(stage.period, "t", "s")}) and {is_no_older}
          and {any_flag(period_flags)} and not {any_flag(key_flags)} and {passes_checks(stage)}
    )"""


def empty_column(stage: Stage, own_loads: Sequence[int]) -> str | None:
    """A column of the period that is empty in some stored rows, whose other columns put them in a staged period."""
    found = {}
    for name in (name for name in stage.period if not stage.table.columns[name].not_null):
        others = [each for each in stage.period if each != name]
        within = is_staged(stage, names=others) if others else f"exists (table {stage.name})"
        is_its_own = comparing.is_written_by(stage, own_loads)
        rows = f"{stage.table.name} t where t.{quote(name)} is null and {within} and not {is_its_own}"
        found[name] = stage.run(f"select exists (select from {rows})")
    return next((name for name, query in found.items() if query.rows[0][0]), None)


def is_written_by(stage: Stage, load_ids: Sequence[int]) -> str:
    """SQL for whether the table has rows from these loads in the period of the staged row `s`."""
    return f"""exists (
        select from {stage.table.name} t
        where {equal_in(stage.period, "t", "s")} and {comparing.is_written_by(stage, load_ids)}
    )"""


@dataclass(frozen=True)
class Period:
    """How the stored and the staged rows of one period compare.

    :param values: as PostgreSQL writes them
    :param staged: its rows in the source, rejected ones too
    :param shared: how many of those the table has already, or has the keys of
    :param of_its_name: how many of the stored rows came under the source's name
    """

    values: tuple[str, ...]
    stored: int
    staged: int = 0
    shared: int = 0
    of_its_name: int = 0


def replaced(
    stage: Stage,
    own_loads: Sequence[int] = (),
    loads_of_its_name: Sequence[int] = (),
    ignored: Collection[str | None] = (),
) -> list[Period]:
    """The staged periods for which the table has rows, other than from the source's own earlier loads.

    :param ignored: the columns in which two rows may differ and still count as shared
    """
    period = [stage.table.columns[name] for name in stage.period]
    compared = [stage.table.columns[name] for name in stage.key] or [
        column for column in stage.columns if column.name not in ignored
    ]
    is_own, is_of_its_name = (comparing.is_written_by(stage, each) for each in (own_loads, loads_of_its_name))
    found = stage.run(f"""
        with stored as materialized (
            select {as_one_value(period, "t")} as period, {as_one_value(compared, "t")} as content,
                   {is_of_its_name} as is_of_its_name, {_as_texts(stage, "t")} as texts
            from {stage.table.name} t where {is_staged(stage)} and {stage.is_live} and not {is_own}
        ),
        alike as (
            select period, sum(is_stored) as stored, sum(1 - is_stored) as staged,
                   count(*) filter (where is_of_its_name) as of_its_name, min(texts) as texts
            from (
                select *, 1 as is_stored from stored
                union all
                select {as_one_value(period, "s")}, {as_one_value(compared, "s")}, false, null, 0
                from {stage.name} s
                where {ROW} <> 0 and exists (table stored)
            ) as both_sides
            group by period, content
        )
        select min(texts), sum(stored), sum(staged), sum(least(stored, staged)), sum(of_its_name)
        from alike group by period having sum(stored) > 0
    """)
    return [Period(tuple(values), *map(int, counts)) for values, *counts in found.rows]


def gaps(stage: Stage, day: str) -> list[Period]:
    """The stored periods that the stage lacks between its first day and its last, for the stores that it has."""
    column = quote(day)
    conditions = [
        f"t.{column} > (select min({column}) from {stage.name})",
        f"t.{column} < (select max({column}) from {stage.name})",
    ]
    if others := [name for name in stage.period if name != day]:
        conditions.append(is_staged(stage, others))
    return not_staged(stage, all_of(conditions))


@dataclass(frozen=True)
class Between:
    """A staged period that the table lacks, with the nearest stored ones before and after it."""

    period: Period
    before: tuple[str, ...]
    after: tuple[str, ...]


def between_stored(stage: Stage, day: str, newer_flags: Sequence[str]) -> list[Between]:
    """The staged periods that no newer load has had, and that lie between stored days of the same stores."""
    stores = [name for name in stage.period if name != day]
    of_its_store = f"partition by {names_of(stores, 'p')}" if stores else ""
    found = stage.run(f"""
        with own as (
            select {names_of(stage.period, "s")}, count(*) as "staged rows" from {stage.name} s
            where {ROW} > 0 and not {any_flag(newer_flags)} group by {names_of(stage.period, "s")}
        ), both_sides as (
            table own union all
            select {names_of(stage.period, "t")}, null from {stage.table.name} t
            where {stage.is_live} and exists (table own) group by {names_of(stage.period, "t")}
        ), neighbours as (
            select {_as_texts(stage, "p")} as texts, "staged rows",
                   max(p.{quote(day)}) filter (where "staged rows" is null) over earlier as before,
                   min(p.{quote(day)}) filter (where "staged rows" is null) over later as after, p.{quote(day)} as day
            from both_sides p
            window earlier as ({of_its_store} order by p.{quote(day)}),
                   later as ({of_its_store} order by p.{quote(day)} desc)
        )
        select texts, "staged rows", before::text, after::text from neighbours
        where "staged rows" is not null and before < day and day < after order by day
    """)
    place = list(stage.period).index(day)
    return [
        Between(Period(tuple(texts), 0, rows), *((*texts[:place], each, *texts[place + 1 :]) for each in days))
        for texts, rows, *days in found.rows
    ]


def not_staged(stage: Stage, within: str = "true") -> list[Period]:
    """The periods of some stored rows `t` that the stage has no row of."""
    is_whole = all_of(f"t.{quote(name)} is not null" for name in stage.period)
    found = stage.run(f"""
        select {_as_texts(stage, "t")}, count(*) from {stage.table.name} t
        where {within} and {is_whole} and {stage.is_live}
          and not exists (select from {stage.name} s where {equal_in(stage.period, "s", "t")})
        group by {names_of(stage.period, "t")} order by {names_of(stage.period, "t")}
    """)
    return [Period(tuple(values), stored) for values, stored in found.rows]


def is_among(stage: Stage, some: Sequence[Period], alias: str = "t") -> str:
    """SQL for whether the stored row `t`, or the staged row `s`, lies in one of these periods."""
    kinds = [stage.table.columns[name].type.bare_sql for name in stage.period]
    rows = (
        ", ".join(f"{sql.quote(text)}::{kind}" for text, kind in zip(each.values, kinds, strict=True)) for each in some
    )
    return f"({names_of(stage.period, alias)}) in (values {', '.join(f'({row})' for row in rows)})"


def _as_texts(stage: Stage, alias: str) -> str:
    return f"array[{', '.join(f'{alias}.{quote(name)}::text' for name in stage.period)}]"
