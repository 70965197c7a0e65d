"""Looking in a table for the rows of its loads: by their `_load_id`, by their hashes, or by who wrote them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from psycopg import sql

from bookshop_ingest.contract.table import LOAD_ID, Column, Table
from bookshop_ingest.postgres.connection import Connection, Queued
from bookshop_ingest.postgres.identifiers import quote


@dataclass(frozen=True)
class RowHashSample:
    """Hashes of a few rows, which hold wherever the rows go and show no cell's value.

    :param is_conclusive: no earlier state of the table can have held these rows
    """

    columns: Sequence[str]
    hashes: Sequence[int]
    is_conclusive: bool = False


def row_hash(columns: Iterable[Column], alias: str = "t") -> str:
    """SQL for a hash of these columns that does not depend on the session's time zone."""
    values = [
        f"{alias}.{quote(column.name)}" + (" at time zone 'UTC'" if column.type.name == "timestamptz" else "")
        for column in columns
    ]
    return f'hashtextextended(row({", ".join(values)})::text collate "C", 0)'


def identifying_columns(table: Table) -> list[Column]:
    """The key or, with none, the whole row."""
    return [table.columns[name] for name in table.key or table.columns]


def count_found(connection: Connection, table: Table, samples: Sequence[RowHashSample]) -> list[float | None]:
    """For each witness, the share of its rows that the table holds, or None if it no longer has those columns.

    This scans the table once for each set of columns.
    """
    sought: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for sample in samples:
        if sample.hashes and table.columns.keys() >= set(sample.columns):
            sought[tuple(sample.columns)] += sample.hashes
    found = {}
    for names, hashes in sought.items():
        hashed = row_hash(table.columns[name] for name in names)
        query = f"select distinct {hashed} from {table.name} t where {hashed} = any({sql.quote(hashes)}::bigint[])"
        found[names] = {each for (each,) in connection.queue(query).rows}
    return [
        len(found[names].intersection(sample.hashes)) / len(set(sample.hashes))
        if (names := tuple(sample.columns)) in found and sample.hashes
        else None
        for sample in samples
    ]


@dataclass(frozen=True)
class TableScan:
    """What a scan of a table has counted.

    :param load_ids: all that its rows name
    :param has_row_by_writers: a row is still as one of some transactions wrote it, which no restored row is
    """

    rows: int
    load_ids: frozenset[int]
    has_row_by_writers: bool


def scan_table(connection: Connection, table: Table, writers: Sequence[str] = ()) -> TableScan:
    """Scan the table for its size, the loads that its rows name, and any row that these transactions wrote."""
    stamp = LOAD_ID if LOAD_ID in table.columns else "null::bigint"
    by_writers = f"xmin::text = any({sql.quote(list(writers))}::text[])"
    groups = connection.queue(f"select {stamp}, count(*), bool_or({by_writers}) from {table.name} group by 1").rows
    load_ids = frozenset(load_id for load_id, _, _ in groups if load_id is not None)
    return TableScan(sum(rows for _, rows, _ in groups), load_ids, any(found for _, _, found in groups))


def of_changes(connection: Connection, table: Table, changed: str) -> tuple[RowHashSample | None, RowHashSample | None]:
    """Witnesses of a change to some rows: one of those that the table has now, and one of those that it has not.

    :param changed: a query for the rows, as they were or are
    """
    whole, identifying = list(table.columns.values()), identifying_columns(table)
    same = f"{row_hash(identifying)} = {row_hash(identifying, 'changed')}"
    there = (
        f"select {row_hash(whole)} from {table.name} t where exists (select from ({changed}) as changed where {same})"
    )
    gone = f"""
        select {row_hash(identifying, "changed")} from ({changed}) as changed
        where not exists (select from {table.name} t where {same})
    """
    present, absent = ([each for (each,) in connection.queue(f"{query} limit 20").rows] for query in (there, gone))
    return (
        RowHashSample(list(table.columns), present, is_conclusive=True) if present else None,
        RowHashSample([column.name for column in identifying], absent) if absent else None,
    )


@dataclass(frozen=True)
class Checksum:
    """Two figures of a table, of which one changes whenever a row is written or deleted.

    :param writers: the sum of the ids of the transactions that wrote the rows, which wraps around as they do
    """

    rows: int
    writers: int

    @classmethod
    def of(cls, rows: int, writers: int) -> Checksum:
        return cls(rows, int(writers) % 2**32)

    def __str__(self) -> str:
        return f"{self.rows} {self.writers}"

    def __add__(self, other: Checksum) -> Checksum:
        return Checksum.of(self.rows + other.rows, self.writers + other.writers)

    def __sub__(self, other: Checksum) -> Checksum:
        return Checksum.of(self.rows - other.rows, self.writers - other.writers)


def checksum_of(writer: str) -> str:
    """SQL for the two figures of a `Checksum` of some rows, given SQL for the transaction that wrote each."""
    # An id is far quicker to get from its age than by way of text. The first ordinary id is 3.
    return f"count(*), count(*) * (age('3'::xid) + 3::bigint) - coalesce(sum(age({writer})), 0)"


def checksum(connection: Connection, table: Table) -> Checksum:
    """Scan the table for its checksum."""
    return Checksum.of(*start_checksum(connection, table).rows[0])


def start_checksum(connection: Connection, table: Table) -> Queued:
    """Have PostgreSQL scan the table for the two figures of its checksum, while this thread does other work."""
    scan = connection.queue(f"select {checksum_of('t.xmin')} from {table.name} t")
    connection.send_meanwhile()
    return scan
