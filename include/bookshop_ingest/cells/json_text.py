"""JSON whose numbers never pass through a binary float."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from datetime import date, datetime
from decimal import Decimal
from itertools import accumulate
from types import NoneType
from typing import Any

import msgspec

from bookshop_ingest.common import limits
from bookshop_ingest.common.errors import Refusal

decode_json = msgspec.json.Decoder(float_hook=Decimal).decode
encode_json = msgspec.json.Encoder(decimal_format="number").encode

_NOT_BRACKETS = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?|[^"\[\]{}]+')
_STEPS = {"[": 1, "{": 1, "]": -1, "}": -1}
_PLAIN = frozenset({str, int, bool, NoneType})
_SCALARS = _PLAIN | {float, Decimal, date, datetime}
_STRING_OR_CONSTANT = re.compile(r'("[^"\\]*(?:\\.[^"\\]*)*"?)|NaN|-?Infinity')
# Whole pairs and escaped backslashes are matched too, so that they are passed over.
_HALF_CHARACTER = re.compile(r"(\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\ud[89a-f]\w\w", re.IGNORECASE)


def decode_as_sent(document: str | bytes) -> Any:
    """Decode JSON, allowing for Python's NaN and for an emoji that JavaScript has cut in half.

    NaN becomes text, which a number column rejects. The half becomes NUL, which a load removes with a note.
    """
    try:
        return decode_json(document)
    except msgspec.DecodeError:
        text = document if isinstance(document, str) else document.decode(errors="surrogateescape")
        text = _HALF_CHARACTER.sub(lambda escape: escape[1] or r"\u0000", text)
        text = _STRING_OR_CONSTANT.sub(lambda found: found[1] or f'"{found[0]}"', text)
        return decode_json(text.encode(errors="surrogateescape"))


def too_deep(where: str) -> Refusal:
    return Refusal(f"{where}: JSON is nested more than {limits.JSON_DEPTH} deep; flatten it at the source")


def is_too_deep(document: str, *, within: int = 0) -> bool:
    allowed = limits.JSON_DEPTH - within
    if document.count("{") + document.count("[") <= allowed:
        return False
    return max(accumulate(map(_STEPS.__getitem__, _NOT_BRACKETS.sub("", document))), default=0) > allowed


def as_json_value(value: Any) -> Any:
    """Prepare a value for the encoder, which would write NaN as null and bytes as base64.

    NaN becomes a string, as in PostgreSQL, and bytes are refused.
    """
    if isinstance(value, bytes | bytearray | memoryview):
        raise Refusal("A record or a nested value holds bytes, which JSON cannot; have them sent as text")
    if isinstance(value, float | Decimal):
        is_finite = value.is_finite() if isinstance(value, Decimal) else math.isfinite(value)
        return value if is_finite else str(Decimal(value))
    if isinstance(value, list | tuple):
        return [each if type(each) in _PLAIN else as_json_value(each) for each in value]
    if isinstance(value, Mapping):
        return {name: each if type(each) in _PLAIN else as_json_value(each) for name, each in value.items()}
    return value


def as_json_record(record: Any) -> Any:
    """Prepare a record for the encoder. A flat one needs nothing, as its values never pass through it."""
    is_flat = type(record) is dict and _SCALARS.issuperset(map(type, record.values()))
    return record if is_flat else as_json_value(record)
