"""What a table holds that a stage does not, and the reverse: the figures by which guards decide."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from psycopg import sql

from bookshop_ingest.contract.table import LOAD_ID
from bookshop_ingest.postgres.identifiers import quote
from bookshop_ingest.postgres.stage import ROW, Stage, as_one_value, id_array, names_of


def is_missing(stage: Stage) -> str:
    """SQL for whether the source lacks the key of the stored row `t`."""
    return f"{stage.is_unspared} and not exists (select from {stage.name} s where {stage.same_key})"


def missing_rows(stage: Stage) -> str:
    """A query for the stored rows whose keys the stage lacks."""
    return f"select * from {stage.table.name} t where {is_missing(stage)} and {stage.is_live}"


def has_key_in(stage: Stage, keys: str) -> str:
    """SQL for whether the stored row `t` has one of the keys in this table."""
    return f"({names_of(stage.key, 't')}) in (select {names_of(stage.key, 'k')} from {keys} k)"


def unless(condition: str) -> str:
    return f"not ({condition})"


@dataclass(frozen=True)
class Missing:
    """The stored rows that a stage lacks.

    :param within: how many of them meet a condition
    :param total: how many rows are stored, which is counted only if some are lacked
    """

    rows: int = 0
    within: int = 0
    total: int = 0


def find_missing(
    stage: Stage, within: str = "true", other_stage: str | None = None, *, total: int | None = None
) -> Missing:
    """Count the rows of the table, or of another stage, whose keys this stage lacks.

    :param total: how many rows there are in all, if that is known
    """
    if other_stage:
        rows, is_counted = other_stage, "true"
        is_lacked = f"not exists (select from {stage.all_keys} s where {stage.same_key})"
    else:
        rows, is_counted, is_lacked = stage.table.name, stage.is_live, is_missing(stage)
    [(lacked, rows_within)] = stage.run(f"""
        select count(*), count(*) filter (where {within}) from {rows} t where {is_counted} and {is_lacked}
    """).rows
    if total is None:
        total = stage.run(f"select count(*) from {rows} t where {is_counted}").rows[0][0] if lacked else 0
    return Missing(lacked, rows_within, total)


def among_versions(stage: Stage, latest: datetime | None) -> str:
    """SQL for whether the stored row `t` is no older than the oldest staged one, and no newer than `latest`."""
    if not stage.version:
        return "true"
    version = quote(stage.version)
    bound = f" and t.{version} <= {sql.quote(latest)}" if latest else ""
    return f"t.{version} >= (select min({version}) from {stage.name} where {ROW} > 0){bound}"


def is_written_by(stage: Stage, load_ids: Collection[int]) -> str:
    """SQL for whether the stored row `t` names one of these loads."""
    return f"(t.{LOAD_ID} = any({id_array(load_ids)}) is true)" if stage.stamp and load_ids else "false"


def is_surely_not_written_by(stage: Stage, load_ids: Collection[int]) -> str:
    """SQL for whether the stored row `t` is known to come from none of these loads, which takes `_load_id`."""
    return f"not {is_written_by(stage, load_ids)}" if stage.stamp else "false"


def count_stored_keys(stage: Stage) -> int:
    """How many of the staged rows have a key that the table has too."""
    [(count,)] = stage.run(f"""
        select count(*) from {stage.sized(stage.name)} s join {stage.table.name} t on {stage.same_key} where {ROW} > 0
    """).rows
    return int(count)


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
