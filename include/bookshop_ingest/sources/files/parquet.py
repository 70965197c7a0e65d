"""Parquet."""

from __future__ import annotations

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from bookshop_ingest import limits
from bookshop_ingest.batches import Batch, Cells, ReadContext, Rows, mask, present
from bookshop_ingest.errors import EmptyFile, Refusal, row_too_long, shown
from bookshop_ingest.json_text import as_json_value
from bookshop_ingest.records import dig, to_cells
from bookshop_ingest.sources.files.header import Header, column_names

_BATCH_BYTES = 2 * limits.MIB


def read_parquet(stream: IO[bytes], context: ReadContext, source: str) -> Iterator[Batch]:
    try:
        file = pyarrow.parquet.ParquetFile(stream, buffer_size=limits.MIB, pre_buffer=False)
        if not file.schema_arrow.names:
            raise EmptyFile(source)
        names = column_names(Header(0, file.schema_arrow.names, score=1), context.names, source)
        yield _to_batch(file.schema_arrow.empty_table().columns, names, 0, context, source)
        read = 0
        for group in range(file.num_row_groups):
            size = _batch_size(file, group, source)
            for part in file.iter_batches(size, row_groups=[group], use_threads=False):
                yield _to_batch(part.columns, names, read, context, source)
                read += part.num_rows
    except (pa.ArrowException, OSError) as error:
        raise Refusal(f"{source} is damaged or cut-off Parquet; ask for the file again", str(error)) from None
    except (ValueError, OverflowError, KeyError) as error:
        raise Refusal(f"{source} has a nested value that JSON cannot hold; have it flattened", str(error)) from None


def _batch_size(file: pyarrow.parquet.ParquetFile, group: int, source: str) -> int:
    metadata = file.metadata.row_group(group)
    row_bytes = metadata.total_byte_size // max(metadata.num_rows, 1) + 1
    if row_bytes <= limits.ROW_BYTES and metadata.num_rows > 1_000:
        # A dictionary hides how long its values are, so measure a few rows as well.
        sample = next(file.iter_batches(16, row_groups=[group], use_threads=False))
        row_bytes = max(row_bytes, sample.nbytes // sample.num_rows)
    if row_bytes > limits.ROW_BYTES:
        raise row_too_long(source)
    return int(min(max(_BATCH_BYTES // row_bytes, 1), 20_000))


def _to_batch(arrays: list[pa.Array], names: list[str], read: int, context: ReadContext, source: str) -> Batch:
    arrays = [array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array for array in arrays]
    rows = np.arange(read + 1, read + 1 + len(arrays[0]))
    by_name = dict(zip(names, arrays, strict=False))
    columns = {name: _column(array, name, context.type_for(name), rows, source) for name, array in by_name.items()}
    for path in context.names:
        outer, _, inner = path.partition(".")
        if inner and outer in by_name and path not in by_name:
            values = [dig(value, inner) for value in by_name[outer].to_pylist(maps_as_pydicts="strict")]
            columns[path] = to_cells(list(map(as_json_value, values)), rows, source=source)
    return Batch(rows, columns)


def _column(array: pa.Array, name: str, target: str | None, rows: Rows, source: str) -> Cells:
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    is_nested = pa.types.is_nested(array.type) or isinstance(array.type, pa.BaseExtensionType)
    is_bytes = "binary" in str(array.type) and not is_nested
    if target is None and (is_nested or is_bytes):
        return Cells(pa.nulls(len(array), pa.string()))  # What is left out must not refuse the file.
    if is_nested:
        values = array.to_pylist(maps_as_pydicts="strict")
        needs_a_look = re.search("float|double|binary", str(array.type))
        return to_cells(list(map(as_json_value, values)) if needs_a_look else values, rows, source=source)
    if is_bytes:
        if target == "bytea":
            return Cells(
                pa.array([None if raw is None else f"\\x{raw.hex()}" for raw in array.to_pylist()], pa.string())
            )
        try:
            array = array.cast(pa.string())
        except pa.ArrowInvalid:
            raise Refusal(
                f"{source} has a column of bytes that are not text; load it into bytea, or drop it with columns=",
                f"It is {shown(name)}",
            ) from None
    return _to_cells(array)


def _to_cells(array: pa.Array) -> Cells:
    kind = array.type
    if pa.types.is_timestamp(kind) and kind.tz:
        # As UTC, because Arrow's zone rules stop short of the far future.
        return Cells(pc.binary_join_element_wise(array.cast(pa.timestamp(kind.unit)).cast(pa.string()), "Z", ""))
    if pa.types.is_duration(kind):
        places = {"s": 0, "ms": 3, "us": 6, "ns": 9}[kind.unit]
        counts = array.cast(pa.int64()).to_pylist()
        seconds = [None if n is None else f"{Decimal(n).scaleb(-places):f} seconds" for n in counts]
        return Cells(pa.array(seconds, pa.string()))
    text = array.cast(pa.string())
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        # pandas makes floats of whole numbers, and an id or an ISBN must not gain an exponent.
        exponents = mask(pc.match_substring_regex(text, r"[eE]\+?(\d|1[0-5])$|[eE]-\d\d?$"))
        plain = [f"{Decimal(each):f}" for each in text.filter(exponents).to_pylist()]
        text = pc.replace_with_mask(text, pa.array(exponents), pa.array(plain, pa.string()))
    is_literal = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return Cells(text, present(text) if any(test(kind) for test in is_literal) else None)
