"""The states that one row has had, from its table's history."""

from __future__ import annotations

from collections.abc import Sequence

from psycopg import DataError, errors

from bookshop_ingest import Refusal, Table
from bookshop_ingest.inspection import VALID_FROM, VALID_TO, as_checked, quote
from bookshop_plugins.page.queries import Ledger, Row
from bookshop_plugins.page.sample import cells_as_text, escape_percents

MOST_STATES = 200


def history_of(ledger: Ledger, table: str) -> str | None:
    """The name of the table's history, if it keeps one."""
    query = """
        select row_history ->> 'name' as name from bookshop_meta.tables
        where name = %(table)s and to_regclass(row_history ->> 'name') is not null
    """
    found = ledger.first(query, table=table)
    return found["name"] if found else None


def states_of(ledger: Ledger, table: Table, history: str, key: Sequence[str]) -> list[Row]:
    """The states of the row with this key, newest first. It is read as it is stored, or else as a cell."""
    as_typed = [value.strip() for value in key]
    if states := _states(ledger, table, history, as_typed):
        return states
    try:
        as_cells = [
            as_checked(table.columns[name], [text])[0].as_py() for name, text in zip(table.key, as_typed, strict=True)
        ]
    except Refusal:  # A load would ask, as it does about a date that can be read in two ways.
        return []
    return [] if None in as_cells else _states(ledger, table, history, [str(value) for value in as_cells])


def _states(ledger: Ledger, table: Table, history: str, key: Sequence[str]) -> list[Row]:
    """The states with exactly this key. A key that does not fit its columns' types has none."""
    values = {f"key{number}": value for number, value in enumerate(key)}
    same_key = " and ".join(
        f"{escape_percents(quote(name))} = %({own})s" for name, own in zip(table.key, values, strict=True)
    )
    query = f"""
        select {VALID_FROM} as valid_from, {VALID_TO} as valid_to, {cells_as_text("row_to_json(h.*)")} as cells
        from {escape_percents(history)} as h where {same_key} order by {VALID_FROM} desc limit {MOST_STATES}
    """
    try:
        with ledger.connection.transaction():
            return ledger.rows(query, **values)
    except (DataError, errors.CheckViolation):
        return []
