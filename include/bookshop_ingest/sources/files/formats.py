"""Choosing the reader for a file that is no archive and no workbook."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial

from bookshop_ingest.cells.batches import RECORDS_IN_A_FILE, Batch, ReadContext
from bookshop_ingest.cells.json_text import as_json_record
from bookshop_ingest.cells.records import numbered_batches
from bookshop_ingest.common import limits
from bookshop_ingest.common.errors import EmptyFile, NoTable, Refusal, shown
from bookshop_ingest.common.options import Options
from bookshop_ingest.sources.files.delimited import read_delimited
from bookshop_ingest.sources.files.fixed_width import read_fixed_width
from bookshop_ingest.sources.files.json_documents import is_json_lines, read_json_document
from bookshop_ingest.sources.files.json_lines import read_json_lines
from bookshop_ingest.sources.files.rows import data_rows
from bookshop_ingest.sources.files.text import decode, in_whole_lines
from bookshop_ingest.sources.files.unpacking import Member

_PARQUET = b"PAR1\x15"
_ASK_FOR_DATA = "ask for the data as CSV or a workbook"
_ASK_FOR_ZIP = "ask for a zip or a gzip"
_UNSUPPORTED_FORMATS = {
    rb"%PDF": f"a PDF; {_ASK_FOR_DATA}",
    rb"Obj\x01|ORC[\x00-\x1f]|ARROW1|SQLite format 3|.{4}Standard (Jet|ACE) DB": f"a database's file; {_ASK_FOR_DATA}",
    rb"UNA:\+.\? '|UNB\+UNO|STX=ANA|ISA\*\d\d\*": f"an EDI message; {_ASK_FOR_DATA}",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a": f"a picture; {_ASK_FOR_DATA}",
    rb"\xd0\xcf\x11\xe0": f"a password-protected workbook or another Office document; {_ASK_FOR_DATA}",
    rb"7z\xbc\xaf": f"a 7-Zip archive; {_ASK_FOR_ZIP}",
    rb"Rar!": f"a RAR archive; {_ASK_FOR_ZIP}",
    rb"\xfd7zXZ": f"an xz archive; {_ASK_FOR_ZIP}",
    rb"\x28\xb5\x2f\xfd": f"a Zstandard archive; {_ASK_FOR_ZIP}",
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": f"a bzip2 archive; {_ASK_FOR_ZIP}",
    rb"(?s).{257}ustar(\x0000|  \x00)": f"a tar archive; {_ASK_FOR_ZIP}",
}
_MARKUP = re.compile(r"\s*<([?!]|[\w:.-]+(\s[^<>]*)?>(\s*(<|$)|[^<>]*</))")
_ROOT_ELEMENT = re.compile(r"<([A-Za-z][\w:.-]*)")
_ROOTS_OF_WEB_PAGES = ("html", "head", "title", "meta", "body", "h1", "table", "error")
_USE_OWN_READER = "pass reader= a function that turns it into records"
_ONIX = re.compile(r"<(\w+:)?ONIXmessage\b", re.IGNORECASE)
_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*[{\]])')
_COMMENT = r"(?://[^\r\n]*+|#[^\r\n]*+|/\*(?s:.*?)\*/)"
_GAP = rf"(?>\s+|{_COMMENT})*+"
_JSON_WITH_COMMENTS = re.compile(rf'{_GAP}(\[{_GAP})?\{{{_GAP}"[^"]*"\s*:')
_CHARACTERS_PER_ROW = 400


def read_member(member: Member, context: ReadContext, options: Options) -> Iterator[Batch]:
    """Read a file or a zip's member with the reader that its content calls for."""
    source = member.where
    # A gzip's checksum shows that it is meant to be empty, where a file of no bytes may be a broken upload.
    if not member.start and (member.layers or options.allow_empty) and not context.is_trial:
        return numbered_batches([], context, source=source, rules=RECORDS_IN_A_FILE)
    if (records := _read_records(member, context, options)) is None:
        read = _read_fixed_width if options.widths else _read_delimited
        return data_rows(partial(read, member, options=options), context, options, source)
    if options.control_row and not context.is_trial:
        raise Refusal(f"{source} is no sheet or text of rows, so it has no control row; leave out control_row=")
    return records


def _read_records(member: Member, context: ReadContext, options: Options) -> Iterator[Batch] | None:
    """Read a format whose records name their own fields, such as JSON. Returns None for any other text.

    The Parquet and ONIX readers are imported only when needed, so that loading a CSV does not wait for their libraries.
    """
    source = member.where
    if options.reader:
        records = map(as_json_record, options.reader(member.open_seekable()))
        return numbered_batches(records, context, source=source, rules=RECORDS_IN_A_FILE)
    for pattern, problem in _UNSUPPORTED_FORMATS.items():
        if re.match(pattern, member.start):
            raise NoTable(f"{source} is {problem}, or {_USE_OWN_READER}")
    if member.start.startswith(_PARQUET):
        from bookshop_ingest.sources.files.parquet import read_parquet

        return read_parquet(member.open_seekable, context, source)

    # XML declares its own encoding, so the opening is looked at before anything is strictly decoded.
    opening = next(decode(member.open(), ReadContext(is_trial=True), source=source, encoding=options.encoding), "")
    if _MARKUP.match(opening) and _ONIX.search(opening[:65_536]):
        from bookshop_ingest.sources.files.onix import read_onix

        return read_onix(member.open(), context, source)
    if _MARKUP.match(opening):
        raise _markup_refusal(source, opening)
    if _JSON.match(opening):
        text = partial(_text, member, context, options)
        if is_json_lines(text()):
            return read_json_lines(_lines(member, context, options), context, source)
        return read_json_document(text, context, source)
    if _JSON_WITH_COMMENTS.match(opening):
        raise NoTable(
            f"{source} is JSON with a comment, which JSON does not allow; ask for it without, or {_USE_OWN_READER}"
        )
    return None


def _text(member: Member, context: ReadContext, options: Options) -> Iterator[str]:
    return decode(member.open(), context, source=member.where, encoding=options.encoding)


def _lines(member: Member, context: ReadContext, options: Options) -> Iterator[str]:
    size = min(options.batch_rows * _CHARACTERS_PER_ROW, 8 * limits.MIB)
    return in_whole_lines(_text(member, context, options), source=member.where, size=size)


def _read_delimited(member: Member, context: ReadContext, options: Options) -> Iterator[Batch]:
    return read_delimited(_lines(member, context, options), context, member.where, options)


def _read_fixed_width(member: Member, context: ReadContext, options: Options) -> Iterator[Batch]:
    if not member.start:
        raise EmptyFile(member.where)
    context.title_rows = []
    return read_fixed_width(_lines(member, context, options), context, options)


def _markup_refusal(source: str, opening: str) -> NoTable:
    start = f"It starts {shown(opening[:1_000].strip(), 200)}"
    root = _ROOT_ELEMENT.search(opening)
    if not root or root[1].lower() in _ROOTS_OF_WEB_PAGES:
        problem = f"{source} is an HTML or XML page, perhaps an error page, not data"
        return NoTable(f"{problem}; ask for the file again, or {_USE_OWN_READER}", start)
    return NoTable(f"{source} is XML, but not ONIX; {_USE_OWN_READER}", start)
