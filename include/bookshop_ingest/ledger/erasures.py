"""What has been erased from each table, as salted hashes, and what its feeds declare to be personal."""

from __future__ import annotations

import secrets
from collections.abc import Mapping, Sequence

import msgspec
from psycopg import sql

from bookshop_ingest.contract.erased import Ban, Erased
from bookshop_ingest.contract.personal import Field
from bookshop_ingest.contract.table import Table
from bookshop_ingest.ledger.rows import inserting
from bookshop_ingest.postgres.connection import Connection


def of_table(connection: Connection, table: Table, table_id: int) -> Erased | None:
    """The bans of a table and of its name, and those of persons if it has personal fields."""
    is_its_own = f"table_id = {table_id} or table_name = {sql.quote(table.name)}"
    rows = connection.queue(f"""
        select {is_its_own}, salt, value_hash, column_name, personal, key, key_hashes, cell_hashes
        from bookshop_meta.erasures where value_hash is not null and ({is_its_own} or column_name is null)
    """).rows
    if not rows:
        return None
    declared, bans = declared_for(connection, table_id), []
    for is_own, salt, value_hash, column, fields, key, key_hashes, cell_hashes in rows:
        if is_own:
            bans.append(
                Ban(
                    salt=salt,
                    value_hash=value_hash,
                    column=column,
                    personal=msgspec.convert(fields, list[Field]),
                    key=key,
                    key_hashes=key_hashes,
                    cell_hashes=cell_hashes,
                )
            )
        else:  # Even with no personal fields, a table's rejects must not keep the value.
            bans.append(Ban(salt=salt, value_hash=value_hash))
    return Erased.of(table, bans, declared)


def declare(connection: Connection, feed_id: int, fields: Sequence[Field]) -> None:
    value = f"{sql.quote(msgspec.json.encode(fields).decode())}::jsonb"
    connection.queue(
        f"update bookshop_meta.feeds set personal = {value} where feed_id = {feed_id} and personal <> {value}"
    )


def declared_for(connection: Connection, table_id: int) -> list[Field]:
    """The fields that any of a table's feeds has declared to be personal."""
    query = f"select distinct jsonb_array_elements(personal) from bookshop_meta.feeds where table_id = {table_id}"
    return sorted(msgspec.convert(each, Field) for (each,) in connection.queue(query).rows)


def salt(connection: Connection) -> str:
    """Erasures share one, so that a row is hashed only once."""
    rows = connection.queue("select salt from bookshop_meta.erasures order by load_id desc limit 1").rows
    return str(rows[0][0]) if rows else secrets.token_hex(16)


def record(
    connection: Connection,
    ban: Ban,
    table: Table,
    *,
    table_id: int,
    load_id: int,
    erasure_id: int,
    rows_by_load: Mapping[str, int],
) -> None:
    """Add one table's part of an erasure to the ledger."""
    row = {
        "load_id": load_id,
        "erasure_id": erasure_id,
        "table_id": table_id,
        "table_name": table.name,
        "column_name": ban.column,
        "personal": msgspec.to_builtins(ban.personal),
        "salt": ban.salt,
        "value_hash": ban.value_hash,
        "key": ban.key,
        "key_hashes": sorted(ban.key_hashes),
        "cell_hashes": sorted(ban.cell_hashes),
        "rows_by_load": rows_by_load,
    }
    connection.queue(inserting("erasures", [row]))


def lift(connection: Connection, load_id: int) -> list[str]:
    """Forget the hashes of the erasure of which this load is a part. Returns its tables, if it still held."""
    rows = connection.queue(f"""
        update bookshop_meta.erasures set value_hash = null, key_hashes = '{{}}', cell_hashes = '{{}}'
        where erasure_id = (select erasure_id from bookshop_meta.erasures where load_id = {load_id})
          and value_hash is not null
        returning table_name
    """).rows
    return sorted(name for (name,) in rows)


def rows_taken_from(connection: Connection, table_id: int, load_id: int) -> int:
    """How many of a load's rows have been deleted by erasures."""
    taken = f"coalesce(sum((rows_by_load ->> '{load_id}')::bigint), 0)"
    return int(connection.queue(f"select {taken} from bookshop_meta.erasures where table_id = {table_id}").rows[0][0])


def parent_of(connection: Connection, name: str) -> str | None:
    """The table whose loads fill this one, if any do."""
    query = f"select table_name from bookshop_meta.live_loads where children ? {sql.quote(name)} limit 1"
    return next((str(parent) for (parent,) in connection.queue(query).rows), None)
