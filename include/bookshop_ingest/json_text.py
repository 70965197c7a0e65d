"""JSON whose numbers never pass through a binary float."""

from __future__ import annotations

import re
from decimal import Decimal
from itertools import accumulate

import msgspec

from bookshop_ingest import limits
from bookshop_ingest.errors import Refusal

decode_json = msgspec.json.Decoder(float_hook=Decimal).decode
encode_json = msgspec.json.Encoder(decimal_format="number").encode

_NOT_BRACKETS = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?|[^"\[\]{}]+')
_STEPS = {"[": 1, "{": 1, "]": -1, "}": -1}


def too_deep(where: str) -> Refusal:
    return Refusal(f"{where}: JSON is nested more than {limits.JSON_DEPTH} deep; flatten it at the source")


def is_too_deep(document: str, *, within: int = 0) -> bool:
    allowed = limits.JSON_DEPTH - within
    if document.count("{") + document.count("[") <= allowed:
        return False
    return max(accumulate(map(_STEPS.__getitem__, _NOT_BRACKETS.sub("", document))), default=0) > allowed
