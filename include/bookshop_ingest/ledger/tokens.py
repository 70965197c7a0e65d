"""Secrets that change while they are used, which the ledger keeps sealed and cannot open."""

from __future__ import annotations

from bookshop_ingest.postgres.connection import Connection


def read_for_update(connection: Connection, token_id: str) -> bytes | None:
    query = "select sealed from bookshop_meta.tokens where token_id = %s for update"
    found = connection.execute(query, [token_id]).fetchone()
    return bytes(found[0]) if found else None


def save(connection: Connection, token_id: str, sealed: bytes) -> None:
    connection.execute(
        """
        insert into bookshop_meta.tokens (token_id, sealed) values (%s, %s)
        on conflict (token_id) do update set sealed = excluded.sealed, stored_at = now()
        """,
        [token_id, sealed],
    )
