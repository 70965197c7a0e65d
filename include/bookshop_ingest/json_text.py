"""JSON whose numbers never pass through a binary float."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from decimal import Decimal
from itertools import accumulate
from types import NoneType
from typing import Any

import msgspec

from bookshop_ingest import limits
from bookshop_ingest.errors import Refusal

decode_json = msgspec.json.Decoder(float_hook=Decimal).decode
encode_json = msgspec.json.Encoder(decimal_format="number").encode

_NOT_BRACKETS = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?|[^"\[\]{}]+')
_STEPS = {"[": 1, "{": 1, "]": -1, "}": -1}
_NEVER_NAN = frozenset({str, int, bool, NoneType})


def too_deep(where: str) -> Refusal:
    return Refusal(f"{where}: JSON is nested more than {limits.JSON_DEPTH} deep; flatten it at the source")


def is_too_deep(document: str, *, within: int = 0) -> bool:
    allowed = limits.JSON_DEPTH - within
    if document.count("{") + document.count("[") <= allowed:
        return False
    return max(accumulate(map(_STEPS.__getitem__, _NOT_BRACKETS.sub("", document))), default=0) > allowed


def with_nan_as_text(value: Any) -> Any:
    """JSON has no NaN or infinity, and they would be written as null. Make them strings, as PostgreSQL does."""
    if isinstance(value, float | Decimal):
        is_finite = value.is_finite() if isinstance(value, Decimal) else math.isfinite(value)
        return value if is_finite else str(Decimal(value))
    if isinstance(value, list | tuple):
        return [each if type(each) in _NEVER_NAN else with_nan_as_text(each) for each in value]
    if isinstance(value, Mapping):
        return {name: each if type(each) in _NEVER_NAN else with_nan_as_text(each) for name, each in value.items()}
    return value
