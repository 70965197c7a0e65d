"""Adding rows to the ledger without waiting for an answer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from psycopg import sql


def as_literal(value: Any) -> str:
    """A value as a literal of JSON."""
    return sql.quote(msgspec.json.encode(value).decode())


def inserting(table: str, rows: Sequence[Mapping[str, Any]], **computed: str) -> str:
    """The statement that adds rows, which all have the same columns, to a table of the ledger.

    :param computed: more columns, each with the SQL for its value
    """
    return f"""
        insert into bookshop_meta.{table} ({", ".join([*rows[0], *computed])})
        select {", ".join([*rows[0], *computed.values()])}
        from json_populate_recordset(null::bookshop_meta.{table}, {as_literal(rows)})
    """
