"""JSON that is one list of records, or an object with such a list in it, read as a stream.

This module only cuts the text between records. `decode_as_sent` parses each piece, and so would catch a wrong cut.

A document's outline is its text with the items of each outermost list replaced by that list's number, as in
`{"count": 2, "data": [0]}`. It is small enough to parse whole.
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

# These two tables are indexed by a byte's value.
_DEPTH_CHANGE = np.zeros(256, np.int8)
_DEPTH_CHANGE[list(b"[{")], _DEPTH_CHANGE[list(b"]}")] = 1, -1
_IS_PUNCTUATION = (_DEPTH_CHANGE != 0) | np.isin(np.arange(256), list(b'",'))
_LINE_AND_MORE = re.compile(r"\s*([^\r\n]*)[\r\n]\s*\S")
# This stands in for a list's number on text that belongs to the outline.
_OUTLINE = -1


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
    """Read the document's list of records, or the document itself if it is one record.

    :param text: returns the document from its start, at each call
    """
    is_list = next(text()).lstrip().startswith("[")
    chosen = 0 if is_list else _list_of_records(text(), context, source)
    records = _single_record(text(), source) if chosen is None else _records(text(), chosen, source)
    return numbered_batches(records, context, source=source, rules=RECORDS_IN_A_FILE)


def _single_record(pieces: Iterator[str], source: str) -> Iterator[Any]:
    document = ""
    for piece in pieces:
        if len(document := document + piece) > limits.ROW_BYTES:
            raise row_too_long(source)
    yield _decode(document.encode(), source)


def _records(pieces: Iterator[str], chosen: int, source: str) -> Iterator[Any]:
    outline = b""
    for number, content in _split_lists(pieces, source):
        if number == chosen:
            yield from _decode(b"[%b]" % content, source)
        elif number == _OUTLINE:
            outline = _extended_outline(outline, content, source)
    _decode(outline, source)  # This fails if the document is cut short, or anything follows it.


def _list_of_records(pieces: Iterator[str], context: ReadContext, source: str) -> int | None:
    """The number of the list that holds an object's records, or None if the object is itself one record."""
    outline, first_record_keys = b"", dict[int, Any]()
    for number, content in _split_lists(pieces, source):
        if number == _OUTLINE:
            outline = _extended_outline(outline, content, source)
        elif number not in first_record_keys and (items := _decode(b"[%b]" % content, source)):
            first_record_keys[number] = list(items[0]) if isinstance(items[0], dict) else None
    document = _decode(outline, source)
    if not context.may_unwrap:
        return None

    lists = {number: path for path, number in _lists_in(document, "") if not context.is_wanted(path)}
    scores = {number: context.score(first_record_keys.get(number) or ()) for number in lists}
    own_score = context.score(document) if context.names else 0
    fitting = [number for number, score in scores.items() if score > own_score and 2 * score > max(scores.values())]
    if len(fitting) > 1:
        raise Refusal(
            f"{source} holds {len(fitting)} lists of records that fit; pass reader= a function that picks one",
            f"They are {listed(lists[number] for number in fitting)}",
        )
    if fitting:
        return fitting[0]
    # An empty list means "no rows" only if nothing else in the document looks like data or an error.
    empty = [number for number in lists if number not in first_record_keys]
    has_other_records = any(first_record_keys.get(number) for number in lists)
    is_error = bool(document.get("error"))
    return empty[0] if empty and not (own_score or has_other_records or is_error) else None


def _lists_in(outline: Mapping[str, Any], path: str) -> Iterator[tuple[str, int]]:
    """Yield the dotted path and the number of each list in an outline."""
    for name, value in outline.items():
        if isinstance(value, list):
            yield path + name, value[0]
        elif isinstance(value, dict):
            yield from _lists_in(value, f"{path}{name}.")


def _split_lists(pieces: Iterator[str], source: str) -> Iterator[tuple[int, bytes]]:
    """Yield runs of whole items with the number of their outermost list, and the outline's text with `_OUTLINE`."""
    pending, scanned = b"", 0
    depth, is_in_string = 0, False
    # `list_depth` is the depth of the outermost list that is open, or 0 between such lists.
    number, list_depth = -1, 0
    for piece in pieces:
        pending += piece.encode()
        # A backslash at the very end may escape what comes next.
        end = max(len(pending.rstrip(b"\\")), scanned)
        positions, punctuation, is_in_string = _punctuation(pending[scanned:end], is_in_string)
        positions, depths = positions + scanned, depth + _DEPTH_CHANGE[punctuation].cumsum()
        if depths.max(initial=0) > limits.JSON_DEPTH + 10:
            raise too_deep(source)
        start = index = 0
        while index < len(punctuation):
            # Look for the start of the next list, or for the end of the open one.
            is_boundary = punctuation[index:] == ord("[") if not list_depth else depths[index:] < list_depth
            if not is_boundary.any():
                break
            index += int(is_boundary.argmax())
            if list_depth:
                yield number, pending[start : positions[index]]
                start, list_depth = int(positions[index]), 0
            else:
                number, list_depth = number + 1, int(depths[index])
                yield _OUTLINE, b"%b%d" % (pending[start : positions[index] + 1], number)
                start = int(positions[index]) + 1
            index += 1
        # Hand out the open list's items up to its last comma. The item after that may be unfinished.
        commas = positions[index:][(punctuation[index:] == ord(",")) & (depths[index:] == list_depth)]
        if list_depth and len(commas):
            yield number, pending[start : commas[-1]]
            start = int(commas[-1]) + 1
        pending, scanned, depth = pending[start:], end - start, int(depths[-1]) if len(depths) else depth
        if len(pending) > limits.ROW_BYTES:
            raise row_too_long(source)
    yield _OUTLINE, b"" if list_depth else pending


def _punctuation(content: bytes, starts_in_string: bool) -> tuple[np.ndarray, np.ndarray, bool]:
    """Find the brackets and commas outside strings.

    Returns their positions, their bytes, and whether the text ends within a string.
    """
    if b"\\" in content:
        content = content.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    characters = np.frombuffer(content, np.uint8)
    positions = np.flatnonzero(_IS_PUNCTUATION[characters])
    punctuation = characters[positions]
    is_quote = punctuation == ord('"')
    in_string = np.logical_xor.accumulate(is_quote) ^ starts_in_string
    keep = ~(in_string | is_quote)
    return positions[keep], punctuation[keep], bool(in_string[-1]) if len(punctuation) else starts_in_string


def _extended_outline(outline: bytes, content: bytes, source: str) -> bytes:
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
            f"{source} is not whole JSON, so it may be cut short or hold a comment; "
            "ask for it again, as one list or one record to a line",
            str(error),
        ) from None
