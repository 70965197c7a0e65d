"""A load's rejects as a CSV to send back to whoever made the file."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.ledger import schema
from bookshop_ingest.postgres.connection import Connection

# What Excel would run as a formula or, taking it for a number or a date, show as something else.
_NOT_PLAIN_TEXT = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]|(?:0\d|\d{12}|[\d.,]+[eE][+-]?\d)[\d.,]*$")
# Where Excel's separator is a semicolon or a tab, what follows one in a cell may start a cell of its own.
_SPLIT_FORMULA = re.compile(r"""([;\t\r\n][\s"]*)([=+\-@])""")
_LONGEST_CELL = 32_000


def rejects_csv(connection: Connection, load_id: int) -> Iterator[bytes]:
    """Yield a load's rejects as CSV, in UTF-8 with a byte order mark, without which Excel garbles accents."""
    found = (
        schema.upgrade_if_present(connection)
        and connection.execute(
            """
            select holder.load_id, holder.source, holder.rejected > 0 and not holder.has_rejects,
                   case when holder.stopped_early then holder.read end
            from bookshop_meta.loads as asked
            join bookshop_meta.loads as holder on holder.load_id = coalesce(asked.rejects_load_id, asked.load_id)
            where asked.load_id = %s
            """,
            [load_id],
        ).fetchone()
    )
    if not found:
        raise Refusal(f"The ledger has no load {load_id}; take the id from a receipt or the Bookshop page")
    holder_id, source, were_pruned, stopped_after = found
    if were_pruned:
        raise Refusal(f"The rejects of load {load_id} were pruned for their age; load the file again to see them")

    yield b"\xef\xbb\xbf" + _lines([("file", "row", "column", "value", "reason", "whole row")])
    with connection.transaction(), connection.cursor("rejects") as cursor:
        cursor.execute(
            "select concat_ws(', ', %s::text, part), row_number, column_name, value, reason, raw "
            "from bookshop_meta.rejects where load_id = %s order by part_number, row_number",
            [source, holder_id],
        )
        while rejects := cursor.fetchmany(2_000):
            yield _lines([(*reject, json.dumps(raw, ensure_ascii=False)) for *reject, raw in rejects])
    if stopped_after:
        note = f"Reading stopped after {stopped_after:,} rows, as the load could no longer succeed"
        yield _lines([(source, None, None, None, f"{note}. Later rows were not checked.", None)])


def _lines(rows: Sequence[Sequence[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([_as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    return text.getvalue().encode()


def _as_text(cell: str) -> str:
    """A cell in a form that a spreadsheet shows as it is, and never runs as a formula."""
    cell = _SPLIT_FORMULA.sub(r"\1'\2", cell[:_LONGEST_CELL])
    return "'" + cell if _NOT_PLAIN_TEXT.match(cell) else cell
