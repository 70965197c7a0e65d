"""JSON that is one list of records, or an object with such a list in it, read in flat memory.

The text is only cut between records here. Parsing is left to the one JSON decoder, which also checks the cuts.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from bookshop_ingest.cells.batches import RECORDS_IN_A_FILE, Batch, ReadContext
from bookshop_ingest.cells.json_text import decode_as_sent, too_deep
from bookshop_ingest.cells.records import numbered_batches
from bookshop_ingest.common import limits
from bookshop_ingest.common.errors import Refusal, listed, row_too_long

_STEPS = np.zeros(256, np.int8)
_STEPS[list(b"[{")], _STEPS[list(b"]}")] = 1, -1
_IS_MARK = (_STEPS != 0) | np.isin(np.arange(256), list(b'",'))
_LINE_AND_MORE = re.compile(r"\s*([^\r\n]*)[\r\n]\s*\S")
_OUTSIDE = -1


def is_json_lines(pieces: Iterable[str]) -> bool:
    """Whether the first line is a whole record, and more follows."""
    text = ""
    for piece in pieces:
        text += piece
        if text.lstrip().startswith("[") or len(text) > limits.ROW_BYTES + limits.MIB:
            return False
        if first := _LINE_AND_MORE.match(text):
            try:
                return isinstance(decode_as_sent(first[1]), dict)
            except RecursionError:
                return True
            except (ValueError, ArithmeticError):
                return False
    return False


def read_json_document(text: Callable[[], Iterator[str]], context: ReadContext, source: str) -> Iterator[Batch]:
    """:param text: gives the document from its start, at each call"""
    is_list = next(text()).lstrip().startswith("[")
    chosen = 0 if is_list else _list_of_records(text(), context, source)
    records = _whole(text(), source) if chosen is None else _records(text(), chosen, source)
    return numbered_batches(records, context, source=source, rules=RECORDS_IN_A_FILE)


def _whole(pieces: Iterator[str], source: str) -> Iterator[Any]:
    document = ""
    for piece in pieces:
        if len(document := document + piece) > limits.ROW_BYTES:
            raise row_too_long(source)
    yield _decode(document.encode(), source)


def _records(pieces: Iterator[str], chosen: int, source: str) -> Iterator[Any]:
    outline = b""
    for number, content in _cut(pieces, source):
        if number == chosen:
            yield from _decode(b"[%b]" % content, source)
        elif number == _OUTSIDE:
            outline = _extended(outline, content, source)
    _decode(outline, source)  # This fails if the document is cut short, or anything follows it.


def _list_of_records(pieces: Iterator[str], context: ReadContext, source: str) -> int | None:
    """Which of an object's lists holds the records, or None if the object is itself one record."""
    outline, first_items = b"", dict[int, Any]()
    for number, content in _cut(pieces, source):
        if number == _OUTSIDE:
            outline = _extended(outline, content, source)
        elif number not in first_items and (items := _decode(b"[%b]" % content, source)):
            first_items[number] = list(items[0]) if isinstance(items[0], dict) else None
    document = _decode(outline, source)
    if not context.may_unwrap:
        return None

    lists = {number: path for path, number in _lists_in(document, "") if not context.is_wanted(path)}
    scores = {number: context.score(first_items.get(number) or ()) for number in lists}
    own_score = context.score(document) if context.names else 0
    fitting = [number for number, score in scores.items() if score > own_score and 2 * score > max(scores.values())]
    if len(fitting) > 1:
        raise Refusal(
            f"{source} holds {len(fitting)} lists of records that fit; pass reader= a function that picks one",
            f"They are {listed(lists[number] for number in fitting)}",
        )
    empty = [number for number in lists if number not in first_items]
    has_other_records = any(first_items.get(number) for number in lists)
    is_error = bool(document.get("error"))
    return next(iter(fitting or ([] if own_score or has_other_records or is_error else empty)), None)


def _lists_in(outline: Mapping[str, Any], path: str) -> Iterator[tuple[str, int]]:
    for name, value in outline.items():
        if isinstance(value, list):
            yield path + name, value[0]
        elif isinstance(value, dict):
            yield from _lists_in(value, f"{path}{name}.")


def _cut(pieces: Iterator[str], source: str) -> Iterator[tuple[int, bytes]]:
    """Runs of whole items of each outermost list, with its number, and the text outside those lists.

    In that text each list holds only its number, so it can be parsed as an outline of the document.
    """
    pending, scanned = b"", 0
    depth, is_in_string = 0, False
    number, list_depth = -1, 0
    for piece in pieces:
        pending += piece.encode()
        # A backslash at the very end may escape what comes next.
        end = max(len(pending.rstrip(b"\\")), scanned)
        places, marks, is_in_string = _marks(pending[scanned:end], is_in_string)
        places, depths = places + scanned, depth + _STEPS[marks].cumsum()
        if depths.max(initial=0) > limits.JSON_DEPTH + 10:
            raise too_deep(source)
        start = index = 0
        while index < len(marks):
            ahead = marks[index:] == ord("[") if not list_depth else depths[index:] < list_depth
            if not ahead.any():
                break
            index += int(ahead.argmax())
            if list_depth:
                yield number, pending[start : places[index]]
                start, list_depth = int(places[index]), 0
            else:
                number, list_depth = number + 1, int(depths[index])
                yield _OUTSIDE, b"%b%d" % (pending[start : places[index] + 1], number)
                start = int(places[index]) + 1
            index += 1
        commas = places[index:][(marks[index:] == ord(",")) & (depths[index:] == list_depth)]
        if list_depth and len(commas):
            yield number, pending[start : commas[-1]]
            start = int(commas[-1]) + 1
        pending, scanned, depth = pending[start:], end - start, int(depths[-1]) if len(depths) else depth
        if len(pending) > limits.ROW_BYTES:
            raise row_too_long(source)
    yield _OUTSIDE, b"" if list_depth else pending


def _marks(content: bytes, starts_in_string: bool) -> tuple[np.ndarray, np.ndarray, bool]:
    """Where the brackets and commas outside strings are, what they are, and whether the text ends within a string."""
    if b"\\" in content:
        content = content.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    characters = np.frombuffer(content, np.uint8)
    places = np.flatnonzero(_IS_MARK[characters])
    marks = characters[places]
    is_quote = marks == ord('"')
    in_string = np.logical_xor.accumulate(is_quote) ^ starts_in_string
    keep = ~(in_string | is_quote)
    return places[keep], marks[keep], bool(in_string[-1]) if len(marks) else starts_in_string


def _extended(outline: bytes, content: bytes, source: str) -> bytes:
    if len(outline) + len(content) > limits.ROW_BYTES:
        raise row_too_long(source)
    return outline + content


def _decode(content: bytes, source: str) -> Any:
    try:
        return decode_as_sent(content)
    except RecursionError:
        raise too_deep(source) from None
    except (ValueError, ArithmeticError) as error:
        raise Refusal(
            f"{source} is not whole JSON, and may be cut short; ask for it again, as one list or one record to a line",
            str(error),
        ) from None
