"""Bytes as text, in blocks that end where a line does."""

from __future__ import annotations

import codecs
import math
import re
from collections.abc import Iterator
from typing import IO

import charset_normalizer

from bookshop_ingest import limits
from bookshop_ingest.batches import ReadContext
from bookshop_ingest.errors import Refusal, row_too_long

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# Nearly any bytes decode as Windows-1252. These are damaged UTF-8, or a word in another alphabet.
_NOT_WESTERN = re.compile(rb"\xc3[\xa1-\xbf]|\xe2[\x80\x82][\x80-\xbf]|[\xc0-\xff]{5}")


def read_blocks(
    stream: IO[bytes], context: ReadContext, *, source: str, encoding: str | None, size: int
) -> Iterator[str]:
    """Whole lines, about `size` characters at a time."""
    pending = ""
    for index, text in enumerate(_decode(stream, context, source, encoding)):
        if text:
            context.ends_with_line_end = text.endswith(("\n", "\r", "\x1a"))
        pending += text if index else text.removeprefix("\ufeff")
        start = 0
        while end := _line_end(pending, start + size):
            yield pending[start:end]
            start = end
        pending = pending[start:]
        if len(pending) > size + limits.ROW_BYTES:
            raise row_too_long(source)
    if pending := pending.removesuffix("\x1a"):  # Old tills end a file with Ctrl-Z.
        yield pending


def _line_end(text: str, start: int) -> int:
    """The position after the first line end at or past `start`, or 0."""
    feed = text.find("\n", start)
    # A last "\r" may be the first half of "\r\n".
    carriage = text.find("\r", start, feed - 1 if feed > 0 else len(text) - 1)
    return (carriage if carriage >= 0 else feed) + 1


def _decode(stream: IO[bytes], context: ReadContext, source: str, encoding: str | None) -> Iterator[str]:
    decoder = None
    context.encoding = encoding or "utf-8"
    try:
        while block := stream.read(limits.MIB):
            # All the candidates agree on ASCII, so the first other byte decides, however late.
            if decoder is None and (encoding or not block.isascii()):
                while max(block[-2:]) > 0x7F and len(block) < 2 * limits.MIB and (rest := stream.read(2)):
                    block += rest
                context.encoding = encoding or _detect(block, source)
                decoder = codecs.getincrementaldecoder(context.encoding)()
            yield decoder.decode(block) if decoder else block.decode("ascii")
        if decoder:
            yield decoder.decode(b"", final=True)
    except UnicodeError as error:
        raise Refusal(
            f"{source} holds bytes that are not {context.encoding}; "
            "name its encoding with encoding=, or have it saved as UTF-8",
            str(error),
        ) from None


def _detect(block: bytes, source: str) -> str:
    """The first candidate that fits. The library's own ranking takes `5€` in UTF-8 for Windows-1252."""
    fits = charset_normalizer.from_bytes(block, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    encoding = min((fit.encoding for fit in fits), key=_ENCODINGS.index, default=None)
    if encoding is None or (encoding == "cp1252" and _NOT_WESTERN.search(block)):
        raise Refusal(f"{source} is not text in UTF-8, UTF-16 or Windows-1252; name its encoding with encoding=")
    return encoding.replace("_", "-")
