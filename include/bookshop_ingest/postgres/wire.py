"""Checked columns in PostgreSQL's binary COPY format, which it takes a third faster than CSV.

Binary input is trusted: bytes of the wrong type are stored as nonsense. So each encoder is chosen by
the column's type in the catalogue, and any other type travels as text to be cast by PostgreSQL.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bookshop_ingest.cells.batches import mask, present, text_bytes

HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)
TRAILER = b"\xff\xff"

_NULL = b"\xff\xff\xff\xff"
_DAYS_TO_2000 = 10_957
_BASE_10000 = np.array([1000, 100, 10, 1], np.int16)


def encode(columns: Sequence[tuple[str, pa.Array]]) -> pa.Buffer:
    """The rows of these columns, each given with the name of its type."""
    pieces = [piece for kind, values in columns for piece in _ENCODERS.get(kind, _text)(values)]
    field_count = pa.scalar(len(columns).to_bytes(2, "big"))
    rows = pc.binary_join_element_wise(
        field_count, *pieces, pa.scalar(b""), null_handling="replace", null_replacement=_NULL
    )
    return text_bytes(rows)


def is_native(kind: str) -> bool:
    return kind in _ENCODERS


def _piece(content: NDArray[np.generic], like: pa.Array) -> pa.Array:
    """Each row of `content` as bytes, and null where `like` is."""
    width = content.nbytes // len(like)
    offsets = np.arange(0, content.nbytes + 1, width, dtype=np.int32)
    validity = pa.py_buffer(np.packbits(present(like), bitorder="little")) if like.null_count else None
    buffers = [validity, pa.py_buffer(offsets), pa.py_buffer(content.view(np.uint8))]
    return pa.Array.from_buffers(pa.binary(), len(like), buffers)


def _sized(payload: NDArray[np.generic], like: pa.Array) -> list[pa.Array]:
    fields = np.empty(len(like), [("size", ">i4"), ("value", payload.dtype.newbyteorder(">"), payload.shape[1:])])
    fields["size"] = fields.itemsize - 4
    fields["value"] = payload
    return [_piece(fields, like)]


def _number(values: pa.Array, *, kind: pa.DataType, epoch: int = 0) -> list[pa.Array]:
    numbers = values.cast(kind)
    plain = (numbers.fill_null(0) if numbers.null_count else numbers).to_numpy()
    return _sized(plain - epoch if epoch else plain, values)


def _text(values: pa.Array) -> list[pa.Array]:
    content = values.fill_null("") if values.null_count else values
    sizes = pc.binary_length(content).to_numpy().astype(">i4")
    return [_piece(sizes, values), content.cast(pa.binary())]


def _jsonb(values: pa.Array) -> list[pa.Array]:
    return _text(pc.binary_join_element_wise("\x01", values, ""))  # The format's version comes first.


def _uuid(values: pa.Array) -> list[pa.Array]:
    content = bytes.fromhex(text_bytes(values.fill_null("0" * 32)).to_pybytes().decode())
    return _sized(np.frombuffer(content, np.uint8).reshape(-1, 16), values)


def _numeric(values: pa.Array) -> list[pa.Array]:
    """Four 16-bit counts, then digits in base 10,000. PostgreSQL strips the zeros that pad them."""
    text = values.fill_null("0") if values.null_count else values
    negative = mask(pc.starts_with(text, "-"))
    if negative.any():
        text = pc.ascii_ltrim(text, "-")
    lengths, points = pc.binary_length(text).to_numpy(), pc.find_substring(text, ".").to_numpy()
    wholes = np.where(points < 0, lengths, points)
    scales = np.maximum(lengths - wholes - 1, 0)
    before, after = -(-int(wholes.max()) // 4), -(-int(scales.max()) // 4)

    characters = np.frombuffer(text_bytes(text), np.uint8)
    point_positions = lengths.cumsum() - lengths + wholes
    fields = np.zeros((len(text), 4 + before + after), np.int16)
    for place in (*range(-int(wholes.max()), 0), *range(1, int(scales.max()) + 1)):
        digit = characters.take(point_positions + place, mode="clip") - ord("0")
        digit *= wholes >= -place if place < 0 else scales >= place
        group, power = divmod(place if place < 0 else place - 1, 4)
        fields[:, 4 + before + group] += digit * _BASE_10000[power]
    fields[:, 0], fields[:, 1], fields[:, 2], fields[:, 3] = before + after, before - 1, negative * 0x4000, scales
    return _sized(fields, values)


_ENCODERS: dict[str, Callable[[pa.Array], list[pa.Array]]] = {
    **dict.fromkeys(("text", "varchar", "bpchar", "json", "enum", "isbn"), _text),
    "bool": partial(_number, kind=pa.int8()),
    "int2": partial(_number, kind=pa.int16()),
    "int4": partial(_number, kind=pa.int32()),
    "int8": partial(_number, kind=pa.int64()),
    "float4": partial(_number, kind=pa.float32()),
    "float8": partial(_number, kind=pa.float64()),
    "date": partial(_number, kind=pa.int32(), epoch=_DAYS_TO_2000),
    "time": partial(_number, kind=pa.int64()),
    **dict.fromkeys(
        ("timestamp", "timestamptz"), partial(_number, kind=pa.int64(), epoch=_DAYS_TO_2000 * 86_400 * 10**6)
    ),
    "numeric": _numeric,
    "jsonb": _jsonb,
    "uuid": _uuid,
}
