"""Converting PostgreSQL's types, and its text for their values, to Arrow's. No value is rounded or changed."""

from __future__ import annotations

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bookshop_ingest.cells.batches import present
from bookshop_ingest.cells.json_text import decode_json
from bookshop_ingest.cells.records import to_cells

MOST_DIGITS = 38
# A `numeric` that declares no scale gets this one, so that its type is the same in every export unless it needs more.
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


def arrow_type(declared: str, measure_numeric: Callable[[], pa.DataType]) -> pa.DataType:
    """The Arrow type for a PostgreSQL type. Any type that Parquet lacks becomes text.

    :param measure_numeric: finds a type from the values, for a `numeric` whose declaration does not fit Parquet
    """
    if declared.endswith("[]") and not declared.startswith(("json", "money")):
        return pa.list_(arrow_type(declared.removesuffix("[]"), measure_numeric))
    if declared.startswith("numeric"):
        digits = [int(each) for each in re.findall(r"-?\d+", declared)]
        return pa.decimal128(*digits) if digits and 0 <= digits[1] <= digits[0] <= MOST_DIGITS else measure_numeric()
    return _TYPES.get(re.sub(r"\(\d+\)", "", declared), pa.string())


def from_text(text: pa.Array, kind: pa.DataType) -> pa.Array:
    """Convert text to a type, and raise `ArrowInvalid` for a value that it cannot hold. Lists are given as JSON."""
    if pa.types.is_list(kind):
        lists = decode_json(f"[{','.join(text.fill_null('[]').to_pylist())}]")
        items = [item for each in lists for item in each]
        if any(isinstance(item, list) for item in items):
            raise pa.ArrowInvalid("An array has several dimensions")
        values = from_text(to_cells(items, np.arange(len(items)), source="An array").text, kind.value_type)
        offsets = np.cumsum([0, *map(len, lists)], dtype=np.int32)
        return pa.ListArray.from_arrays(offsets, values, mask=pa.array(~present(text)))
    if pa.types.is_binary(kind):
        return pa.array([None if each is None else bytes.fromhex(each[2:]) for each in text.to_pylist()], kind)
    if pa.types.is_time(kind):
        return pc.binary_join_element_wise("1970-01-01T", text, "").cast(pa.timestamp("us")).cast(kind)
    return text.cast(kind)
