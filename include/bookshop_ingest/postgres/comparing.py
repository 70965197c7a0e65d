"""What a table holds that a stage does not, and the reverse: the figures by which guards decide."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime

from psycopg import sql

from bookshop_ingest.contract.table import LOAD_ID
from bookshop_ingest.postgres.faults import checks_of, failing_rows
from bookshop_ingest.postgres.identifiers import quote
from bookshop_ingest.postgres.scans import Checksum, checksum_of
from bookshop_ingest.postgres.stage import ROW, Stage, any_flag, as_one_value, equal_in, id_array, names_of


def is_missing(stage: Stage) -> str:
    """SQL for whether the stage lacks the key of the stored row `t`."""
    return f"not exists (select from {stage.name} s where {stage.same_key})"


@dataclass(frozen=True)
class Missing:
    """The stored rows that a stage lacks.

    :param within: how many of them meet a condition
    :param total: how many rows are stored
    """

    checksum: Checksum
    within: int
    total: int

    @property
    def rows(self) -> int:
        return self.checksum.rows


def find_missing(stage: Stage, within: str = "true", other_stage: str | None = None) -> Missing:
    """Count the rows of the table, or of another stage, whose keys this stage lacks."""
    key, is_lacked = names_of(stage.key, "s"), f"s.{ROW} is null"
    [(rows, writers, rows_within, total)] = stage.run(f"""
        select {checksum_of(is_lacked)}, count(*) filter (where {is_lacked} and {within}), count(*)
        from {other_stage or stage.table.name} t
        left join (select {key}, 1 as {ROW} from {stage.name} s group by {key}) s on {stage.same_key}
        where {"true" if other_stage else stage.is_live}
    """).rows
    return Missing(Checksum.of(rows, writers), rows_within, total)


def among_versions(stage: Stage, latest: datetime | None) -> str:
    """SQL for whether the stored row `t` is no older than the oldest staged one, and no newer than `latest`."""
    if not stage.version:
        return "true"
    version = quote(stage.version)
    bound = f" and t.{version} <= {sql.quote(latest)}" if latest else ""
    return f"t.{version} >= (select min({version}) from {stage.name} where {ROW} > 0){bound}"


def is_in_staged_period(stage: Stage, names: Sequence[str] = ()) -> str:
    """SQL for whether the stored row `t` is in the period of a staged row.

    :param names: only these of the period's columns
    """
    names = names or stage.period
    return f"({names_of(names, 't')}) in (select {names_of(names, 's')} from {stage.name} s)"


def is_written_by(stage: Stage, load_ids: Collection[int]) -> str:
    """SQL for whether the stored row `t` names one of these loads."""
    return f"(t.{LOAD_ID} = any({id_array(load_ids)}) is true)" if stage.stamp and load_ids else "false"


def is_surely_not_written_by(stage: Stage, load_ids: Collection[int]) -> str:
    """SQL for whether the stored row `t` is known to come from none of these loads, which takes `_load_id`."""
    return f"not {is_written_by(stage, load_ids)}" if stage.stamp else "false"


def is_moved_out(stage: Stage, period_flags: Sequence[str], key_flags: Sequence[str]) -> str:
    """SQL for whether a good staged row moves the stored row `t` into a period that a newer load has replaced."""
    is_no_older = f"s.{quote(stage.version)} >= t.{quote(stage.version)}" if stage.version else "true"
    is_good = f"{ROW} not in (select {ROW} from ({failing_rows(stage)}) as bad)" if checks_of(stage) else "true"
    return f"""exists (
        select from {stage.name} s
        where {stage.same_key} and {ROW} > 0 and not ({equal_in(stage.period, "t", "s")}) and {is_no_older}
          and {any_flag(period_flags)} and not {any_flag(key_flags)} and {is_good}
    )"""


def count_stored_keys(stage: Stage) -> int:
    """How many of the staged rows have a key that the table has too."""
    [(count,)] = stage.run(f"""
        select count(*) from {stage.sized(stage.name)} s join {stage.table.name} t on {stage.same_key} where {ROW} > 0
    """).rows
    return int(count)


def empty_period_column(stage: Stage, own_loads: Sequence[int]) -> str | None:
    """A column of the period that is empty in some stored rows, whose other columns put them in a staged period."""
    found = {}
    for name in (name for name in stage.period if not stage.table.columns[name].not_null):
        others = [each for each in stage.period if each != name]
        within = is_in_staged_period(stage, names=others) if others else f"exists (table {stage.name})"
        rows = (
            f"{stage.table.name} t where t.{quote(name)} is null and {within} and not {is_written_by(stage, own_loads)}"
        )
        found[name] = stage.run(f"select exists (select from {rows})")
    return next((name for name, query in found.items() if query.rows[0][0]), None)


def is_period_written_by(stage: Stage, load_ids: Sequence[int]) -> str:
    """SQL for whether the table has rows from these loads in the period of the staged row `s`."""
    return f"""exists (
        select from {stage.table.name} t
        where {equal_in(stage.period, "t", "s")} and {is_written_by(stage, load_ids)}
    )"""


@dataclass(frozen=True)
class Period:
    """How the stored and the staged rows of one period compare.

    :param staged: its rows in the source, rejected ones too
    :param shared: how many of those the table has already, or has the keys of
    :param of_its_name: how many of the stored rows came under the source's name
    """

    stored: int
    staged: int
    shared: int
    of_its_name: int


def replaced_periods(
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
    is_own, is_of_its_name = (is_written_by(stage, each) for each in (own_loads, loads_of_its_name))
    found = stage.run(f"""
        with stored as materialized (
            select {as_one_value(period, "t")} as period, {as_one_value(compared, "t")} as content,
                   {is_of_its_name} as is_of_its_name
            from {stage.table.name} t where {is_in_staged_period(stage)} and {stage.is_live} and not {is_own}
        ),
        alike as (
            select period, sum(is_stored) as stored, sum(1 - is_stored) as staged,
                   count(*) filter (where is_of_its_name) as of_its_name
            from (
                select *, 1 as is_stored from stored
                union all
                select {as_one_value(period, "s")}, {as_one_value(compared, "s")}, false, 0 from {stage.name} s
                where {ROW} <> 0 and exists (table stored)
            ) as both_sides
            group by period, content
        )
        select sum(stored), sum(staged), sum(least(stored, staged)), sum(of_its_name)
        from alike group by period having sum(stored) > 0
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
