"""Converting PostgreSQL's types, and its text for their values, to Arrow's."""

from __future__ import annotations

import re
from collections.abc import Callable
from decimal import ROUND_HALF_UP, Context, Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bookshop_ingest.cells.batches import mask, present
from bookshop_ingest.cells.json_text import decode_json
from bookshop_ingest.cells.records import to_cells

MOST_DIGITS = 38
# A `numeric` that declares no scale gets this one, so that its type is the same in every export.
USUAL_SCALE = 18
_TYPES = {
    "smallint": pa.int16(),
    "integer": pa.int32(),
    "bigint": pa.int64(),
    "real": pa.float32(),
    "double precision": pa.float64(),
    "money": pa.decimal128(19, 2),
    "boolean": pa.bool_(),
    "bytea": pa.binary(),
    "date": pa.date32(),
    "time without time zone": pa.time64("us"),
    "timestamp without time zone": pa.timestamp("us"),
    "timestamp with time zone": pa.timestamp("us", "UTC"),
}


def arrow_type(declared: str) -> pa.DataType:
    """The Arrow type for a PostgreSQL type, whatever its values. Any type that Parquet lacks becomes text."""
    if declared.endswith("[]") and not declared.startswith(("json", "money")):
        return pa.list_(arrow_type(declared.removesuffix("[]")))
    if declared.startswith("numeric"):
        digits, scale = [int(each) for each in re.findall(r"-?\d+", declared)] or (MOST_DIGITS, USUAL_SCALE)
        if 0 <= scale <= digits <= MOST_DIGITS:
            return pa.decimal128(digits, scale)
        return pa.decimal128(MOST_DIGITS, min(max(scale, 0), USUAL_SCALE))
    return _TYPES.get(re.sub(r"\(\d+\)", "", declared), pa.string())


def from_text(text: pa.Array, kind: pa.DataType, on_rounding: Callable[[int], None]) -> pa.Array:
    """Convert text to a type, and raise `ArrowInvalid` for a value that it cannot hold. Lists are given as JSON.

    :param on_rounding: is told how many decimals had more places than the type
    """
    if pa.types.is_list(kind):
        lists = decode_json(f"[{','.join(text.fill_null('[]').to_pylist())}]")
        items = [item for each in lists for item in each]
        if any(isinstance(item, list) for item in items):
            raise pa.ArrowInvalid("An array has several dimensions")
        values = from_text(to_cells(items, np.arange(len(items)), source="An array").text, kind.value_type, on_rounding)
        offsets = np.cumsum([0, *map(len, lists)], dtype=np.int32)
        return pa.ListArray.from_arrays(offsets, values, mask=pa.array(~present(text)))
    if pa.types.is_binary(kind):
        return pa.array([None if each is None else bytes.fromhex(each[2:]) for each in text.to_pylist()], kind)
    if pa.types.is_time(kind):
        return pc.binary_join_element_wise("1970-01-01T", text, "").cast(pa.timestamp("us")).cast(kind)
    if pa.types.is_decimal(kind):
        return _rounded(text, kind.scale, on_rounding).cast(kind)
    return text.cast(kind)


def _rounded(text: pa.Array, scale: int, on_rounding: Callable[[int], None]) -> pa.Array:
    """Decimals with no more than this many places, rounded as PostgreSQL does. Others stay as they are."""
    is_long = pc.match_substring_regex(text, rf"\.\d{{{scale + 1}}}|[eE]")
    if not mask(is_long).any():
        return text
    values = list(map(Decimal, text.filter(is_long).to_pylist()))
    context = Context(prec=MOST_DIGITS, rounding=ROUND_HALF_UP, traps=[])  # Too many digits give NaN.
    rounded = [each.quantize(Decimal(1).scaleb(-scale), context=context) for each in values]
    on_rounding(sum(before != after for before, after in zip(values, rounded, strict=True)))
    return pc.replace_with_mask(text, is_long.fill_null(False), pa.array([f"{each:f}" for each in rounded]))
