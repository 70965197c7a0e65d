"""Inserting the rows of several loads by way of one stage, with a few round trips for all of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from bookshop_ingest.contract.table import LOAD_ID, Column, Table
from bookshop_ingest.postgres.database import Connection
from bookshop_ingest.postgres.identifiers import quote
from bookshop_ingest.postgres.stage import ROW, STAGE
from bookshop_ingest.postgres.witnesses import row_hash


@dataclass(frozen=True)
class Inserted:
    """How many rows a load inserted, and the places and hashes of its first and its last."""

    rows: int
    places: list[str]
    hashes: list[int]


def insert_each(
    connection: Connection, table: Table, columns: Sequence[Column], loads: Sequence[tuple[int, Sequence[Column]]]
) -> list[Inserted]:
    """Each staged row has the position of its load as its number. A broken constraint raises.

    :param loads: the id of each, and the columns that its witness hashes
    """
    names = [quote(column.name) for column in columns]
    stamp = [LOAD_ID] * (LOAD_ID in table.columns)
    statements = [
        f"""
        with written as (
            insert into {table.name} as t ({", ".join(names + stamp)}) overriding system value
            select {", ".join(names + [str(load_id)] * len(stamp))} from {STAGE} where {ROW} = {position}
            returning t.ctid::text as place, {row_hash(hashed)} as hash
        )
        select rows, array[places[1], places[rows]], array[hashes[1], hashes[rows]]
        from (select count(*)::integer as rows, array_agg(place) as places, array_agg(hash) as hashes from written) w
        """
        for position, (load_id, hashed) in enumerate(loads)
    ]
    cursor = connection.execute(";".join(statements).encode())
    return [Inserted(*row) for result in cursor.results() for row in result]
