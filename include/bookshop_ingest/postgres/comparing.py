"""What a table holds that a stage does not, and the reverse: the figures by which guards decide."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from psycopg import sql

from bookshop_ingest.contract.table import LOAD_ID
from bookshop_ingest.postgres.identifiers import quote
from bookshop_ingest.postgres.stage import ROW, Stage, as_one_value, equal_in, id_array, names_of


def is_missing(stage: Stage) -> str:
    """Whether the stage lacks the key of the stored row `t`."""
    return f"not exists (select from {stage.name} s where {stage.same_key})"


def count_missing(stage: Stage, within: str = "true", other_stage: str | None = None) -> tuple[int, int, int]:
    """Of the table's rows, or another stage's: those that the stage lacks and are `within`, all it lacks, and all."""
    key = names_of(stage.key, "s")
    [(missing_within, missing, total)] = stage.run(f"""
        select count(*) filter (where s.{ROW} is null and {within}), count(*) filter (where s.{ROW} is null), count(*)
        from {other_stage or stage.table.name} t
        left join (select {key}, 1 as {ROW} from {stage.name} s group by {key}) s on {stage.same_key}
        where {"true" if other_stage else stage.is_live}
    """).rows
    return missing_within, missing, total


def among_versions(stage: Stage, latest: datetime | None) -> str:
    """Whether the stored row `t` is no older than the oldest staged one, and no newer than `latest`."""
    if not stage.version:
        return "true"
    version = quote(stage.version)
    bound = f" and t.{version} <= {sql.quote(latest)}" if latest else ""
    return f"t.{version} >= (select min({version}) from {stage.name} where {ROW} > 0){bound}"


def is_in_staged_period(stage: Stage) -> str:
    return f"({names_of(stage.period, 't')}) in (select {names_of(stage.period, 's')} from {stage.name} s)"


def is_period_written_by(stage: Stage, load_ids: Sequence[int]) -> str:
    """Whether the table has rows from these loads in the period of the staged row `s`."""
    return f"""exists (
        select from {stage.table.name} t
        where {equal_in(stage.period, "t", "s")} and t.{LOAD_ID} = any({id_array(load_ids)})
    )"""


@dataclass(frozen=True)
class Period:
    """
    :param staged: its rows in the source, rejected ones too
    :param shared: how many of those the table has already, or has the keys of
    """

    stored: int
    staged: int
    shared: int


def replaced_periods(stage: Stage) -> list[Period]:
    """The staged periods for which the table has rows."""
    period = [stage.table.columns[name] for name in stage.period]
    compared = [stage.table.columns[name] for name in stage.key] or stage.columns
    found = stage.run(f"""
        with stored as materialized (
            select {as_one_value(period, "t")} as period, {as_one_value(compared, "t")} as content
            from {stage.table.name} t where {is_in_staged_period(stage)} and {stage.is_live}
        ),
        alike as (
            select period, sum(is_stored) as stored, sum(1 - is_stored) as staged
            from (
                select *, 1 as is_stored from stored
                union all
                select {as_one_value(period, "s")}, {as_one_value(compared, "s")}, 0 from {stage.name} s
                where {ROW} <> 0 and exists (table stored)
            ) as both_sides
            group by period, content
        )
        select sum(stored), sum(staged), sum(least(stored, staged)) from alike group by period having sum(stored) > 0
    """)
    return [Period(*map(int, row)) for row in found.rows]


def count_present(stage: Stage, known_loads: str) -> int:
    """How many staged rows the table holds already, other than from the loads that this query lists."""
    unknown = f"where {LOAD_ID} is null or {LOAD_ID} not in ({known_loads})" if stage.stamp else ""
    [(present,)] = stage.run(f"""
        select count(*) from (
            select {as_one_value(stage.columns, "s")} from {stage.name} s
            intersect all
            select {as_one_value(stage.columns, "t")} from {stage.table.name} t {unknown}
        ) as present
    """).rows
    return int(present)


def has_unstamped_rows(stage: Stage) -> bool:
    return bool(stage.run(f"select from {stage.table.name} where {LOAD_ID} is null limit 1").count)
