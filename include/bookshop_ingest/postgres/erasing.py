"""Reading stored rows so that Python can judge them, rewriting the chosen ones, and searching for a value."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

import msgspec
from psycopg import sql

from bookshop_ingest.cells.column_types import TIME_TYPES
from bookshop_ingest.contract.table import LOAD_ID, Table
from bookshop_ingest.postgres.catalogue import cascading_keys
from bookshop_ingest.postgres.connection import Connection, Row
from bookshop_ingest.postgres.identifiers import quote

# Says where a row lies, for as long as nothing writes to it.
WHERE = "_bookshop_where"
# By that, each row's new values as text, or None if the row is to go.
Rewrites: TypeAlias = Mapping[str, Mapping[str, str | None] | None]

_WHERE_OF_T = "t.tableoid || ' ' || t.ctid"
_ROWS_AT_ONCE = 50_000
_NEVER_A_WORD = {"bytea", "bool"}


def stored(table: Table) -> str:
    """A query for a table's rows, with `WHERE`."""
    return f"select *, {_WHERE_OF_T} as {WHERE} from {table.name} t"


def as_texts(connection: Connection, rows: str, columns: Sequence[str], facts: str) -> Iterator[list[Row]]:
    """Yield a query's rows `t` in batches, each as its `WHERE`, some facts given as SQL, and these columns."""
    texts = "".join(f", t.{quote(name)}::text" for name in columns)
    with connection.cursor("bookshop_rows_to_judge") as cursor:
        cursor.execute(f"select {WHERE}, {facts}{texts} from ({rows}) t".encode())
        while batch := cursor.fetchmany(_ROWS_AT_ONCE):
            yield batch


def rewrite(connection: Connection, table: Table, rewrites: Rewrites, loader_xids_sql: str) -> None:
    """Update and delete the chosen rows.

    :param loader_xids_sql: selects the transactions of our own loads, to tell them from edits by hand
    """
    if changed := {where: values for where, values in rewrites.items() if values}:
        names = sorted({name for values in changed.values() for name in values})
        assignments = ", ".join(
            f"{quote(name)} = case when _bookshop.new ? {sql.quote(name)} "
            f"then (_bookshop.new ->> {sql.quote(name)})::{table.columns[name].type.sql} else t.{quote(name)} end"
            for name in names
        )
        update = f"""
            update {table.name} t set {assignments}
            from jsonb_each({sql.quote(msgspec.json.encode(changed).decode())}) as _bookshop (place, new)
            where {_WHERE_OF_T} = _bookshop.place
        """
        # A savepoint has a transaction id of its own, so an undo still sees which rows a person has edited.
        with connection.transaction():
            connection.queue(f"{update} and t.xmin::text not in ({loader_xids_sql})")
        connection.queue(update)
    if None in rewrites.values():
        connection.queue(f"delete from {table.name} t where {_is_deleted(rewrites)}")


def deleted_by_load(connection: Connection, table: Table, rewrites: Rewrites) -> dict[str, int]:
    if LOAD_ID not in table.columns or None not in rewrites.values():
        return {}
    rows = f"{table.name} t where {LOAD_ID} is not null and {_is_deleted(rewrites)}"
    return dict(connection.queue(f"select {LOAD_ID}::text, count(*) from {rows} group by 1").rows)


def count_cascades(connection: Connection, table: Table, rewrites: Rewrites) -> dict[str, int]:
    """How many rows of each other table its foreign key will delete or change."""
    counts = {}
    for other, link in cascading_keys(connection, table) if None in rewrites.values() else ():
        refers = " and ".join(f"o.{quote(own)} = t.{quote(theirs)}" for own, theirs in link.items())
        query = f"select from {other} o join {table.name} t on {refers} where {_is_deleted(rewrites)}"
        if rows := connection.queue(query).count:
            counts[other] = rows
    return counts


def search(connection: Connection, table: Table, value: str) -> dict[str, int]:
    """For each column in which a value stands as a word, in any letter case, the number of such rows."""
    may_be_a_time = value[:1].isdigit()
    names = [
        name
        for name, column in table.columns.items()
        if column.type.name not in _NEVER_A_WORD and (may_be_a_time or column.type.name not in TIME_TYPES)
    ]
    letters = _in_any_case(value)
    as_a_word = rf"(?:(?<=\\[nrt])|(?<![\w@+])(?<!\w[.'-])){letters}(?![\w@+]|[.'-]\w)"
    cells = ", ".join(f"({sql.quote(name)}, t.{quote(name)}::text)" for name in names)
    # The plain pattern comes first, as one that looks around is far slower.
    found = connection.queue(f"""
        select _bookshop.name, count(*)
        from {table.name} t, lateral (values {cells or "('', '')"}) as _bookshop (name, cell)
        where case when _bookshop.cell collate "C" ~ {sql.quote(letters)}
                   then _bookshop.cell collate "C" ~ {sql.quote(as_a_word)} end
        group by 1 order by 1
    """)
    return dict(found.rows)


def _is_deleted(rewrites: Rewrites) -> str:
    places = [where for where, values in rewrites.items() if values is None]
    return f"{_WHERE_OF_T} in (select unnest({sql.quote(places)}::text[]))"


def _in_any_case(value: str) -> str:
    """A regular expression for the value in any letter case. PostgreSQL's own folding depends on the locale."""

    def one(letter: str) -> str:
        forms = {each for each in (letter, letter.lower(), letter.upper(), letter.upper().lower()) if len(each) == 1}
        if len(forms) > 1:
            plain = f"[{''.join(sorted(forms))}]"
        else:
            plain = re.escape(letter) if letter.isascii() and not letter.isalnum() else letter
        # Within JSON, it may be escaped.
        if not letter.isascii():
            escapes = (rf"\\+u{ord(each):04{digits}}" for each in sorted(forms) for digits in "xX")
            return f"(?:{'|'.join([plain, *escapes])})"
        return rf"\\*{plain}" if letter in '"\\/' else plain

    return "".join(map(one, value))
