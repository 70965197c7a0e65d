"""Evidence that a load's rows are still in their table.

The cheap sign is where a few of them lie and which transaction wrote them: no restore keeps both. For a
closer look there are hashes of the same rows, which hold wherever the rows go and show no cell's value.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from psycopg import sql
from psycopg.rows import class_row

from bookshop_ingest.contract.table import LOAD_ID, Column, Table
from bookshop_ingest.postgres.catalogue import THIS_LEDGER, fingerprint_of
from bookshop_ingest.postgres.database import Connection
from bookshop_ingest.postgres.identifiers import quote

_ROWS = 3
_WRITTEN_NOW = "age(xmin) <= 0"


@dataclass(frozen=True)
class Witness:
    """Hashes of a few rows that a load wrote.

    :param types: the hashed columns, with the types that they had
    :param is_keyed: the rows were merged, so that loading them again does no harm
    :param is_conclusive: no earlier state of the table can have held these rows
    """

    types: Sequence[tuple[str, str]]
    hashes: Sequence[int]
    is_keyed: bool
    is_conclusive: bool

    def still_applies(self, table: Table) -> bool:
        """A column that has changed its type may be spelt, and so hashed, in another way."""
        return all(name in table.columns and table.columns[name].type.sql == kind for name, kind in self.types)


@dataclass(frozen=True)
class TableState:
    """What one cheap query tells of a table and of its entry in the ledger."""

    fingerprint: str
    is_empty: bool
    has_sign: bool
    sign_holds: bool
    is_same_ledger: bool
    other_rows: int
    unknown_before: datetime | None
    next_transaction: int

    @property
    def agrees(self) -> bool:
        """Whether the ledger is surely true to the table."""
        return self.sign_holds and self.is_same_ledger


def read_state(connection: Connection, table: Table, table_id: int) -> TableState:
    query = f"""
        select {fingerprint_of(str(table.oid))} as fingerprint,
               not exists (select from {table.name}) as is_empty,
               cardinality(sign_writers) > 0 as has_sign,
               exists (
                   select from {table.name} as t
                   where t.ctid = any(known.sign_places) and t.xmin::text = any(known.sign_writers)
               ) as sign_holds,
               ledger = {THIS_LEDGER} as is_same_ledger, other_rows, unknown_before,
               mod(pg_snapshot_xmax(pg_current_snapshot())::text::bigint, 4294967296) as next_transaction
        from bookshop_meta.tables as known where table_id = {table_id}
    """
    [state] = connection.cursor(row_factory=class_row(TableState)).execute(query.encode())
    return state


def row_hash(columns: Iterable[Column], alias: str = "t") -> str:
    """SQL for a hash of these columns that does not depend on the session's time zone."""
    values = [
        f"{alias}.{quote(column.name)}" + (" at time zone 'UTC'" if column.type.name == "timestamptz" else "")
        for column in columns
    ]
    return f'hashtextextended(row({", ".join(values)})::text collate "C", 0)'


def take(
    connection: Connection, table: Table, table_id: int, columns: Sequence[Column], places: Sequence[str] | None
) -> list[int]:
    """Make rows that this transaction wrote the table's sign, and return their hashes.

    :param places: where some of them lie, or None after a COPY, which does not tell
    """
    if places is None:
        blocks = f"pg_relation_size({table.oid}) / current_setting('block_size')::integer"
        at_the_end = f"ctid >= (select format('(%s,0)', greatest({blocks} - 2, 0))::tid)"
        near = [
            f"ctid < '(1,0)' and {_WRITTEN_NOW} order by ctid",
            f"{at_the_end} and {_WRITTEN_NOW} order by ctid desc",
        ]
    else:
        near = [f"ctid = any({sql.quote(list(places))}::tid[]) and {_WRITTEN_NOW}"]
    # A COPY fills the table's end, unless the whole file fitted into gaps further up.
    for conditions in (near, [_WRITTEN_NOW]):
        if hashes := _make_sign(
            connection, table, table_id, [f"where {each}" for each in conditions], row_hash(columns)
        ):
            return hashes
    return []


def signing(table_id: int, places: str) -> str:
    """SQL that takes the places that a query gives, if any, as the sign's. It returns the subtransaction's id.

    PostgreSQL has no function for that id, and does not return it for a row of a partitioned table.
    """
    return f"""
        update bookshop_meta.tables set sign_places = places from ({places}) as sign (places)
        where table_id = {table_id} returning xmin::text as writer
    """


def complete_sign(connection: Connection, table_id: int, writer: str) -> None:
    """Name the subtransaction that the last `signing` returned."""
    connection.execute("update bookshop_meta.tables set sign_writers = %s where table_id = %s", [[writer], table_id])


def renew_sign(connection: Connection, table: Table, table_id: int, *, newest: bool) -> None:
    """Take rows that are there now as the table's sign.

    :param newest: pay for a scan, to find rows that a purge of old ones will leave
    """
    order = f"order by {LOAD_ID} desc nulls last" if LOAD_ID in table.columns else "order by ctid desc"
    _make_sign(connection, table, table_id, [order if newest else ""], "0")


def _make_sign(connection: Connection, table: Table, table_id: int, choices: Sequence[str], hashed: str) -> list[int]:
    rows = [f"(select ctid, xmin::text, {hashed} from {table.name} as t {choice} limit {_ROWS})" for choice in choices]
    statement = f"""
        update bookshop_meta.tables set sign_places = places, sign_writers = writers
        from (
            select coalesce(array_agg(place), '{{}}'), coalesce(array_agg(writer), '{{}}'), array_agg(hash)
            from ({" union ".join(rows)}) as chosen (place, writer, hash)
        ) as sign (places, writers, hashes)
        where table_id = {table_id} returning hashes
    """
    [(hashes,)] = connection.execute(statement.encode())
    return list(hashes or [])


def has_row_by_last_writer(connection: Connection, table: Table, table_id: int) -> bool:
    """Whether any row is still as the transaction of the table's sign wrote it, which no restored row is."""
    writers = f"select unnest(sign_writers) from bookshop_meta.tables where table_id = {table_id}"
    query = f"select 1 from {table.name} as t where t.xmin::text = any(array({writers})) limit 1"
    return bool(connection.execute(query.encode()).fetchone())


def count_rows(connection: Connection, table: Table) -> tuple[int, int | None]:
    """How many rows the table has, and the highest load id among them."""
    highest = f"max({LOAD_ID})" if LOAD_ID in table.columns else "null"
    [(rows, load_id)] = connection.execute(f"select count(*), {highest} from {table.name}".encode())
    return rows, load_id


def find(connection: Connection, table: Table, witnesses: Mapping[int, Witness]) -> set[int]:
    """The loads of which a witness is in the table. This scans it once for each set of columns."""
    sought: dict[tuple[str, ...], list[int]] = {}
    for witness in witnesses.values():
        sought.setdefault(tuple(name for name, _ in witness.types), []).extend(witness.hashes)
    found: set[int] = set()
    for names, hashes in sought.items():
        hashed = row_hash(table.columns[name] for name in names)
        query = f"select distinct {hashed} from {table.name} t where {hashed} = any({sql.quote(hashes)}::bigint[])"
        found.update(each for (each,) in connection.execute(query.encode()))
    return {load_id for load_id, witness in witnesses.items() if found.intersection(witness.hashes)}


def has_row(connection: Connection, table: Table, key: Sequence[str]) -> bool:
    """Whether the table has a row with this key, whose values are given as text."""
    same_key = [
        f"{quote(name)} = {sql.quote(value)}::{table.columns[name].type.sql}"
        for name, value in zip(table.key, key, strict=True)
    ]
    return bool(connection.execute(f"select 1 from {table.name} where {' and '.join(same_key)}".encode()).fetchone())
