"""Choosing the reader for a file that is no archive and no workbook."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import chain

from bookshop_ingest import limits
from bookshop_ingest.batches import Batch, ReadContext
from bookshop_ingest.errors import NoTable, shown
from bookshop_ingest.options import Options
from bookshop_ingest.sources.files.delimited import read_delimited
from bookshop_ingest.sources.files.json_lines import read_json_lines
from bookshop_ingest.sources.files.rows import data_rows
from bookshop_ingest.sources.files.text import read_blocks
from bookshop_ingest.sources.files.unpacking import Member

_PARQUET = b"PAR1\x15"
_UNREAD_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old (.xls) or password-protected workbook",
    b"%PDF": "a PDF",
    b"7z\xbc\xaf": "a 7-Zip archive",
    b"Rar!": "a RAR archive",
    b"\xfd7zXZ": "an xz archive",
    b"\x28\xb5\x2f\xfd": "a Zstandard archive",
}
_MARKUP = re.compile(r"\s*<(!doctype|\?xml|html|head|body|table|error|!--)", re.IGNORECASE)
_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*[{\]])')
_CHARACTERS_PER_ROW = 200


def read_member(member: Member, context: ReadContext, options: Options) -> Iterator[Batch]:
    for magic, kind in _UNREAD_FORMATS.items():
        if member.start.startswith(magic):
            raise NoTable(f"{member.where} is {kind}; ask for CSV, xlsx, JSON Lines or Parquet")
    if member.start.startswith(_PARQUET):
        from bookshop_ingest.sources.files.parquet import read_parquet  # A CSV's load should not pay for the import.

        return read_parquet(member.open_seekable(), context, member.where)
    return _read_text(member, context, options)


def _read_text(member: Member, context: ReadContext, options: Options) -> Iterator[Batch]:
    source = member.where
    size = min(options.batch_rows * _CHARACTERS_PER_ROW, 8 * limits.MIB)
    blocks = read_blocks(member.open(), context, source=source, encoding=options.encoding, size=size)
    first = next(blocks, "")
    blocks = chain([first], blocks)
    if _MARKUP.match(first):
        raise NoTable(
            f"{source} is an HTML or XML page, perhaps an error page, not data; ask for the file again",
            f"It starts {shown(first.strip(), 200)}",
        )
    if _JSON.match(first):
        return read_json_lines(blocks, context, source)
    return data_rows(read_delimited(blocks, context, source), context)
