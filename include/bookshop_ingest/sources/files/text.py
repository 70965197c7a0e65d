"""Decoding a file's bytes, and cutting its text into blocks of whole lines."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np

from bookshop_ingest.cells.batches import ReadContext
from bookshop_ingest.common import limits
from bookshop_ingest.common.errors import Refusal, row_too_long, shown

_UNICODE = ("utf-8", "utf-8-sig", "utf-16")
_NOT_ASCII = re.compile(rb"[\x80-\xff]")
_BOM_AT_LINE_START = re.compile("\ufeff(?<![^\r\n]\ufeff)")
_SAMPLE_BYTES = 16_384
_FIRST_BLOCK = limits.MIB // 2
# A block of very short lines is cut smaller, since each of them may become a reject before a doomed load can stop.
_USUAL_LINE_LENGTH = 50


def decode(stream: IO[bytes], context: ReadContext, *, source: str, encoding: str | None) -> Iterator[str]:
    """Yield the text piece by piece, decoded as UTF-8 or UTF-16 if it is either, and otherwise with `encoding`."""
    # A trial read wants only the column names, and must not fail on a zip's readme in some other code page.
    errors = "replace" if context.is_trial else "strict"
    context.encoding = encoding or "utf-8"
    decoder, is_settled, is_first = codecs.getincrementaldecoder(context.encoding)(errors), False, True
    lines_before = 0
    while True:
        block = stream.read(limits.MIB)
        # UTF-8 and the code pages agree on ASCII, so the encoding is settled at the first other byte, however late that
        # comes.
        if not is_settled and not block.isascii():
            block += stream.read(_SAMPLE_BYTES)
            context.encoding, is_settled = _detect_unicode(block) or context.encoding, True
            decoder = codecs.getincrementaldecoder(context.encoding)(errors)
        try:
            text = decoder.decode(block, final=not block)
        except UnicodeError as error:
            raise _not_in_encoding(source, context.encoding, error, lines_before) from None
        if text:
            context.ends_with_line_end = text.endswith(("\n", "\r", "\x1a"))
            yield text.removeprefix("\ufeff") if is_first else text
            is_first = False
        if not block:
            return
        lines_before += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))


def _detect_unicode(block: bytes) -> str | None:
    """The Unicode encoding of a block that is not all ASCII, or None if it seems to be in a code page."""
    import chardet  # This is slow to import, and ASCII files never need it.

    start = next(_NOT_ASCII.finditer(block)).start()
    sample = block[max(start - 1, 0) : start + _SAMPLE_BYTES]
    as_utf8 = sample.decode(errors="replace")
    if b"\0" not in sample and len(as_utf8) - len(as_utf8.encode("ascii", "ignore")) > 2 * as_utf8.count("\ufffd"):
        # The text is mostly valid UTF-8. A stray byte is then damage, and a code page would garble all the rest.
        return "utf-8"
    # Any bytes are valid Latin-1, so here it stands for every code page. No library can tell those apart.
    found = chardet.detect(sample, include_encodings=[*_UNICODE, "latin-1"], no_match_encoding="latin-1")["encoding"]
    return found.lower().removesuffix("-sig") if found and found.lower() in _UNICODE else None


def _not_in_encoding(source: str, encoding: str, error: UnicodeError, lines_before: int) -> Refusal:
    remedy = "name its code page with encoding=, or have it saved as UTF-8"
    if not isinstance(error, UnicodeDecodeError):
        return Refusal(f"{source} is not {encoding}; {remedy}", str(error))
    content, position = bytes(error.object), error.start
    start = max(content.rfind(b"\n", 0, position) + 1, position - 100)
    line = content[start : position + 100].splitlines()[0].decode("cp1252", "replace")
    number = lines_before + content.count(b"\n", 0, position) + 1
    return Refusal(
        f"{source}, line {number:,} is not {encoding}; {remedy}",
        f'With encoding="cp1252", which is Windows in Western Europe and America, it would read {shown(line, 200)}',
    )


def in_whole_lines(pieces: Iterable[str], *, source: str, size: int) -> Iterator[str]:
    """Blocks of up to about `size` characters that end where a line does."""
    # The first block is short, since PostgreSQL has nothing to do until that has been checked.
    pending, next_size = "", min(size, _FIRST_BLOCK)
    for text in pieces:
        pending += text
        start = 0
        while end := _line_end(pending, start + _block_size(pending[start : start + _SAMPLE_BYTES], next_size)):
            yield _without_byte_order_marks(pending[start:end])
            start, next_size = end, size
        pending = pending[start:]
        if len(pending) > size + limits.ROW_BYTES:
            raise row_too_long(source)
    if pending := pending.removesuffix("\x1a"):  # Old tills end a file with Ctrl-Z.
        yield _without_byte_order_marks(pending)


def _block_size(sample: str, size: int) -> int:
    """The characters for a block that starts like this sample."""
    line_length = len(sample) / max(sample.count("\n"), sample.count("\r"), 1)
    return int(size * min(line_length / _USUAL_LINE_LENGTH, 1))


def _without_byte_order_marks(lines: str) -> str:
    """Remove the byte order marks that are left at the starts of lines where files were joined end to end."""
    return lines if lines.isascii() else _BOM_AT_LINE_START.sub("", lines)


def _line_end(text: str, start: int) -> int:
    """The position after the first line end at or past `start`, or 0."""
    line_feed = text.find("\n", start)
    # A last "\r" may be the first half of "\r\n".
    carriage_return = text.find("\r", start, line_feed - 1 if line_feed > 0 else len(text) - 1)
    return (carriage_return if carriage_return >= 0 else line_feed) + 1
