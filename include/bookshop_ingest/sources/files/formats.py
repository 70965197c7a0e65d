"""Telling a file's format by its content, since partners' extensions often lie."""

from __future__ import annotations

import gzip
import lzma
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from posixpath import basename
from typing import IO, cast

from bookshop_ingest import limits
from bookshop_ingest.batches import Batch, ReadContext
from bookshop_ingest.errors import EmptyFile, Refusal, listed, shown
from bookshop_ingest.options import Options
from bookshop_ingest.sources.files.delimited import read_delimited
from bookshop_ingest.sources.files.json_lines import read_json_lines
from bookshop_ingest.sources.files.rows import data_rows
from bookshop_ingest.sources.files.text import read_blocks

_GZIP, _ZIP, _PARQUET = b"\x1f\x8b", (b"PK\x03\x04", b"PK\x05\x06"), b"PAR1\x15"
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
_MOST_LAYERS = 3
_CHARACTERS_PER_ROW = 200


def read_file(
    file: IO[bytes], context: ReadContext, *, source: str, options: Options, may_be_empty: bool = False
) -> Iterator[Batch]:
    """The table in a seekable file, in any format that we read."""
    file.seek(0)
    try:
        with ExitStack() as stack:
            yield from _read(file, context, source, options, stack, layers=0)
    except EmptyFile:
        if not may_be_empty:
            raise
    except (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile, lzma.LZMAError) as error:
        raise Refusal(f"{source} is damaged or cut short; ask for the file again", str(error)) from None


def _read(
    stream: IO[bytes], context: ReadContext, source: str, options: Options, stack: ExitStack, layers: int
) -> Iterator[Batch]:
    if layers > _MOST_LAYERS:
        raise Refusal(f"{source} is packed more than {_MOST_LAYERS} times over; ask for it unpacked")
    start = stream.read(8)
    stream.seek(0)
    for magic, kind in _UNREAD_FORMATS.items():
        if start.startswith(magic):
            raise Refusal(f"{source} is {kind}; ask for CSV, xlsx, JSON Lines or Parquet")

    if start.startswith(_GZIP):
        inner = cast(IO[bytes], stack.enter_context(gzip.GzipFile(fileobj=stream, mode="rb")))
        return _read(inner, context, source, options, stack, layers + 1)
    if not start.startswith((*_ZIP, _PARQUET)):
        return _read_text(stream, context, source, options)

    if layers:  # These formats are read from the end, which a packed stream makes slow.
        unpacked = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(stream, unpacked, limits.MIB)
        stream = unpacked
    # Imported here, so that a CSV load does not pay for them.
    if start.startswith(_PARQUET):
        from bookshop_ingest.sources.files.parquet import read_parquet

        return read_parquet(stream, context, source)
    archive = stack.enter_context(zipfile.ZipFile(stream))
    if "xl/workbook.xml" in archive.namelist():
        from bookshop_ingest.sources.files.workbook import read_workbook

        return data_rows(read_workbook(stream, context, source, options), context)
    return _read(stack.enter_context(_only_member(archive, source)), context, source, options, stack, layers + 1)


def _only_member(archive: zipfile.ZipFile, source: str) -> IO[bytes]:
    names = [
        name for name in archive.namelist() if not name.startswith("__MACOSX/") and basename(name)[:1] not in ("", ".")
    ]
    if {"content.xml", "xl/workbook.bin"} & set(names):
        raise Refusal(f"{source} is an .ods or .xlsb workbook; have it saved as xlsx or CSV")
    if len(names) != 1:
        raise Refusal(f"{source} holds {len(names)} files; ask for one file to a zip", f"It holds: {listed(names)}")
    try:
        return archive.open(names[0])
    except RuntimeError as error:
        raise Refusal(f"{source} is encrypted or packed in a rare way; ask for a plain zip", str(error)) from None


def _read_text(stream: IO[bytes], context: ReadContext, source: str, options: Options) -> Iterator[Batch]:
    size = min(options.batch_rows * _CHARACTERS_PER_ROW, 8 * limits.MIB)
    blocks = read_blocks(stream, context, source=source, encoding=options.encoding, size=size)
    first = next(blocks, "")
    blocks = chain([first], blocks)
    if _MARKUP.match(first):
        raise Refusal(
            f"{source} is an HTML or XML page, perhaps an error page, not data; ask for the file again",
            f"It starts {shown(first.strip(), 200)}",
        )
    if _JSON.match(first):
        return read_json_lines(blocks, context, source)
    return data_rows(read_delimited(blocks, context, source), context)
