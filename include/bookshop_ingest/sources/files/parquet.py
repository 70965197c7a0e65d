"""Reading Parquet as batches of text, a small slice of a row group at a time."""

from __future__ import annotations

import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from bookshop_ingest.cells.batches import Batch, Cells, ReadContext, Rows, mask, present
from bookshop_ingest.cells.json_text import as_json_value
from bookshop_ingest.cells.records import dig, to_cells
from bookshop_ingest.common import limits
from bookshop_ingest.common.errors import EmptyFile, Refusal, row_too_long, shown
from bookshop_ingest.sources.files.header import Header, column_names
from bookshop_ingest.sources.files.shelf import Opener

_BATCH_BYTES = 2 * limits.MIB
_WIDEST_BATCH_BYTES = 32 * limits.MIB
_MOST_ROWS = 20_000


def read_parquet(opener: Opener, context: ReadContext, source: str) -> Iterator[Batch]:
    try:
        file = _open(opener)
        if not file.schema_arrow.names:
            raise EmptyFile(source)
        names = column_names(Header(0, file.schema_arrow.names, score=1), context.names, source)
        yield _to_batch(file.schema_arrow.empty_table().columns, names, 0, context, source)
        leaves = [file.schema.column(number) for number in range(len(file.schema))]
        text_columns = [number for number, leaf in enumerate(leaves) if leaf.physical_type == "BYTE_ARRAY"]
        with_dictionaries = _open(opener, read_dictionary=text_columns)
        rows_before = 0
        for group in range(file.num_row_groups):
            for part in _record_batches(file, with_dictionaries, group, source):
                yield _to_batch(part.columns, names, rows_before, context, source)
                rows_before += part.num_rows
    except (pa.ArrowException, OSError) as error:
        raise Refusal(f"{source} is damaged or cut-off Parquet; ask for the file again", str(error)) from None
    except (ValueError, OverflowError, KeyError) as error:
        raise Refusal(f"{source} has a nested value that JSON cannot hold; have it flattened", str(error)) from None


def _open(opener: Opener, read_dictionary: list[int] | None = None) -> pyarrow.parquet.ParquetFile:
    # Spark's INT96 times wrap around after 2262 if they are read as nanoseconds.
    return pyarrow.parquet.ParquetFile(
        opener(),
        buffer_size=limits.MIB,
        pre_buffer=False,
        coerce_int96_timestamp_unit="us",
        read_dictionary=read_dictionary,
    )


def _record_batches(
    file: pyarrow.parquet.ParquetFile, with_dictionaries: pyarrow.parquet.ParquetFile, group: int, source: str
) -> Iterator[pa.RecordBatch]:
    """Read a row group in batches that stay small once decoded.

    Parquet stores a repeated text only once, in a dictionary, so a row group's size says little about its size in
    memory.

    :param with_dictionaries: the same file, opened so that its texts stay dictionary-encoded and can be measured before
        they are decoded
    """
    metadata = file.metadata.row_group(group)
    if not metadata.num_rows:
        return
    row_bytes = metadata.total_byte_size // metadata.num_rows + 1
    if row_bytes > limits.ROW_BYTES:
        raise row_too_long(source)
    size = min(max(_BATCH_BYTES // row_bytes, 1), _MOST_ROWS)
    first = next(with_dictionaries.iter_batches(1, row_groups=[group], use_threads=False))
    most_values = max(metadata.column(number).num_values for number in range(metadata.num_columns))
    most_bytes_per_row = sum(map(_longest_text, first.columns)) * most_values // metadata.num_rows
    if most_bytes_per_row * size <= _WIDEST_BATCH_BYTES:
        yield from file.iter_batches(size, row_groups=[group], use_threads=False)
        return
    for part in with_dictionaries.iter_batches(size, row_groups=[group], use_threads=False):
        sizes = sum(map(_unpacked_sizes, part.columns))
        if np.max(sizes) > limits.ROW_BYTES:
            raise row_too_long(source)
        starts = np.unique(np.cumsum(sizes) // _BATCH_BYTES, return_index=True)[1].tolist()
        for start, end in pairwise([*starts, part.num_rows]):
            yield part.slice(start, end - start)


def _longest_text(array: pa.Array) -> int:
    """The size of the longest value in a column's dictionaries. Reading one row loads those in full."""
    if pa.types.is_dictionary(array.type):
        return (pc.max(pc.binary_length(array.dictionary)).as_py() or 0) if _is_text(array.type.value_type) else 0
    if pa.types.is_struct(array.type):
        return sum(map(_longest_text, array.flatten()))
    return _longest_text(array.values) if pa.types.is_nested(array.type) else 0


def _unpacked_sizes(array: pa.Array) -> Rows:
    """About how many bytes each row takes once its dictionary values are written out."""
    if pa.types.is_dictionary(array.type) and _is_text(array.type.value_type):
        return np.asarray(pc.binary_length(array.dictionary).take(array.indices).fill_null(0), np.int64)
    if pa.types.is_struct(array.type):
        return np.asarray(np.sum([_unpacked_sizes(each) for each in array.flatten()], axis=0), np.int64)
    if hasattr(array, "offsets"):
        return np.asarray(np.diff(np.append(0, _unpacked_sizes(array.values).cumsum())[array.offsets.to_numpy()]))
    return np.full(len(array), 8, np.int64)


def _is_text(kind: pa.DataType) -> bool:
    return "string" in str(kind) or "binary" in str(kind)


def _to_batch(arrays: list[pa.Array], names: list[str], rows_before: int, context: ReadContext, source: str) -> Batch:
    arrays = [array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array for array in arrays]
    rows = np.arange(rows_before + 1, rows_before + 1 + len(arrays[0]))
    by_name = dict(zip(names, arrays, strict=False))
    columns = {
        name: _column_cells(array, name, context.type_for(name), rows, source) for name, array in by_name.items()
    }
    for path in context.names:
        outer, _, inner = path.partition(".")
        if inner and outer in by_name and path not in by_name:
            values = [dig(value, inner) for value in by_name[outer].to_pylist(maps_as_pydicts="strict")]
            columns[path] = to_cells(list(map(as_json_value, values)), rows, source=source)
    return Batch(rows, columns)


def _column_cells(array: pa.Array, name: str, target: str | None, rows: Rows, source: str) -> Cells:
    """Turn a column into cells of text.

    :param target: the type of the table's column that it goes into, or None if the load leaves it out
    """
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    is_nested = pa.types.is_nested(array.type) or isinstance(array.type, pa.BaseExtensionType)
    is_bytes = "binary" in str(array.type) and not is_nested
    if target is None and (is_nested or is_bytes):
        # The load leaves this column out, so a value that cannot be converted must not refuse the file.
        return Cells(pa.nulls(len(array), pa.string()))
    if is_nested:
        values = array.to_pylist(maps_as_pydicts="strict")
        has_floats_or_bytes = re.search("float|double|binary", str(array.type))
        return to_cells(list(map(as_json_value, values)) if has_floats_or_bytes else values, rows, source=source)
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
    return _scalar_cells(array)


def _scalar_cells(array: pa.Array) -> Cells:
    kind = array.type
    if pa.types.is_timestamp(kind) and kind.tz:
        # The time is written in UTC, because Arrow's time zone rules do not reach into the far future.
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
