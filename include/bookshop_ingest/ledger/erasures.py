"""What has been erased from each table, as salted hashes, and taking a value out of the ledger itself."""

from __future__ import annotations

import secrets
from collections import defaultdict
from collections.abc import Mapping, Sequence

from psycopg import sql

from bookshop_ingest.contract.erased import Erased, SaltedHashes
from bookshop_ingest.contract.table import Table
from bookshop_ingest.ledger import expiry, kept_rows, loads
from bookshop_ingest.ledger.rows import inserting
from bookshop_ingest.postgres.connection import Connection
from bookshop_ingest.postgres.reverting import BUNDLE, PLACE


def of_table(connection: Connection, table_id: int) -> Erased | None:
    query = (
        f"select salt, column_name, value_hash, key, key_hashes from bookshop_meta.erasures where table_id = {table_id}"
    )
    values, keys, salt = defaultdict(set), defaultdict(set), ""
    for salt, column, value_hash, key, key_hashes in connection.queue(query).rows:  # noqa: B007
        values[column].add(value_hash)
        keys[tuple(key)].update(key_hashes)
    if not values:
        return None
    return Erased(
        {column: SaltedHashes(salt, frozenset(hashes)) for column, hashes in values.items()},
        {key: SaltedHashes(salt, frozenset(hashes)) for key, hashes in keys.items() if hashes},
    )


def salt_of(connection: Connection, table_id: int) -> str:
    rows = connection.queue(f"select salt from bookshop_meta.erasures where table_id = {table_id} limit 1").rows
    return str(rows[0][0]) if rows else secrets.token_hex(16)


def record(connection: Connection, **erasure: object) -> None:
    """Add an erasure to the ledger.

    :param erasure: the columns of its row, which the migration explains
    """
    connection.queue(inserting("erasures", [erasure]))


def rows_taken_from(connection: Connection, table_id: int, load_id: int) -> int:
    """How many of a load's rows have been erased."""
    taken = f"coalesce(sum((rows_by_load ->> '{load_id}')::bigint), 0)"
    return int(connection.queue(f"select {taken} from bookshop_meta.erasures where table_id = {table_id}").rows[0][0])


def kept(table: Table, table_id: int, child: str | None = None) -> str:
    """A query for all of a table's rows that are kept for undo."""
    return kept_rows.query(table, f"array({loads.ids_of_table(table_id)})", child=child)


def blank_kept_rows(connection: Connection, chosen: str) -> int:
    """Replace some kept rows with nulls, so that the others keep their places. Returns how many were blanked.

    :param chosen: a query for some of `kept`
    """
    [(count,)] = connection.queue(f"""
        with blanked as (
            update bookshop_meta.kept_rows set rows = (
                select json_agg(case when place <> all(places) then content end order by place)
                from json_array_elements(rows) with ordinality as one (content, place)
            )
            from (select {BUNDLE}, array_agg(distinct {PLACE}) as places from ({chosen}) t group by 1) as chosen
            where id = {BUNDLE} returning cardinality(places)
        )
        select coalesce(sum(cardinality), 0) from blanked
    """).rows
    return int(count)


def delete_rejects(connection: Connection, table_id: int, conditions: Sequence[str]) -> int:
    """Delete the table's rejects that meet any of these conditions, and return their count.

    :param conditions: SQL on the reject `r`, of which any will do
    """
    expiry.cut_details_of_errors(connection, table_id)
    return connection.queue(f"""
        delete from bookshop_meta.rejects r
        where load_id = any(array({loads.ids_of_table(table_id)} and has_rejects)) and ({" or ".join(conditions)})
    """).count


def rows_by_load(counts: Sequence[tuple[int | None, int]]) -> Mapping[str, int]:
    return {str(load_id): rows for load_id, rows in counts if load_id}


def parent_of(connection: Connection, name: str) -> str | None:
    """The table whose loads fill this one, if any do."""
    query = f"select table_name from bookshop_meta.live_loads where children ? {sql.quote(name)} limit 1"
    return next((str(parent) for (parent,) in connection.queue(query).rows), None)
