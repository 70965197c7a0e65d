"""JSON records as batches, with every number exact."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date, time
from decimal import Decimal
from itertools import chain, islice
from operator import itemgetter
from types import NoneType
from typing import Any
from uuid import UUID

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bookshop_ingest.cells.batches import Batch, BrokenRow, Cells, FormatRules, ReadContext, Rows, mask, present
from bookshop_ingest.cells.json_text import decode_json, encode_json, is_too_deep, too_deep
from bookshop_ingest.common import limits
from bookshop_ingest.common.errors import Refusal

_MOST_CELLS = 250_000
_CHUNK_RECORDS = 5_000
_CHUNK_BYTES = 2 * limits.MIB
_measured = msgspec.json.Encoder(enc_hook=str).encode
_LITERALS = (int, float, Decimal, Mapping, list, tuple)


def chunks(records: Iterable[Any], size: int) -> Iterator[list[Any]]:
    iterator = iter(records)
    while chunk := list(islice(iterator, size)):
        yield chunk


def chunks_by_size(records: Iterable[Any], size: int) -> Iterator[list[Any]]:
    """Chunks of `size` records, or fewer where they are large."""
    chunk, chunk_bytes = [], 0
    for record in records:
        chunk.append(record)
        chunk_bytes += len(_measured(record))
        if len(chunk) >= size or chunk_bytes >= _CHUNK_BYTES:
            yield chunk
            chunk, chunk_bytes = [], 0
    if chunk:
        yield chunk


def numbered_batches(
    records: Iterable[Any], context: ReadContext, *, source: str, rules: FormatRules
) -> Iterator[Batch]:
    """A file's records, numbered from 1. With none, one empty batch says so."""
    read = 0
    try:
        for chunk in chunks_by_size(records, _CHUNK_RECORDS):
            rows = np.arange(read + 1, read + len(chunk) + 1)
            yield from to_batches(chunk, rows, source=source, names=context.names, rules=rules)
            read += len(chunk)
    except RecursionError:
        raise too_deep(source) from None
    if not read:
        names = {context.column_for(name): name for name in sorted(context.names) if context.column_for(name)}
        yield Batch(np.zeros(0, np.int64), dict.fromkeys(names.values(), Cells.absent_from(0)), rules=rules)


def to_batches(
    records: Sequence[Any], rows: Rows, *, source: str, names: Iterable[str], rules: FormatRules
) -> Iterator[Batch]:
    """Turn records into columns. A dotted name among `names` lifts a nested field out."""
    try:
        batch = _to_batch(records, rows, source, names)
    except _TooSparse:
        for half in (slice(len(records) // 2), slice(len(records) // 2, None)):
            yield from to_batches(records[half], rows[half], source=source, names=names, rules=rules)
    else:
        yield replace(batch, rules=rules)


class _TooSparse(Exception):
    """Records with many fields of their own would make mostly empty columns."""


def _to_batch(records: Sequence[Any], rows: Rows, source: str, names: Iterable[str]) -> Batch:
    broken = []
    if set(map(type, records)) - {dict}:
        whole = [isinstance(record, Mapping) for record in records]
        broken = [
            BrokenRow(int(row), [str(record)], "is not a JSON object")
            for row, record, is_whole in zip(rows, records, whole, strict=True)
            if not is_whole
        ]
        records = [record for record in records if isinstance(record, Mapping)]
        rows = rows[np.array(whole)]

    if max(map(len, records), default=0) > limits.COLUMNS:
        raise Refusal(f"{source}: a record has more than {limits.COLUMNS:,} fields; nest them")
    fields = _by_field(records)
    columns = {}
    for name, values in fields.items():
        cells = to_cells(values, rows, source=source)
        absent = None
        if cells.text.null_count:
            absent = np.array([name not in record for record in records])
        columns[str(name)] = Cells(cells.text, cells.literal, absent, json_strings=True)
    for path in names:
        if "." in path and path not in fields and path.partition(".")[0] in fields:
            cells = to_cells([dig(record, path) for record in records], rows, source=source)
            columns[path] = Cells(cells.text, cells.literal, ~present(cells.text), json_strings=True)
    return Batch(rows, columns, broken)


def _by_field(records: Sequence[Any]) -> dict[Any, Sequence[Any]]:
    if records and len(records[0]) > 1 and set(map(len, records)) == {len(records[0])}:
        with suppress(KeyError):  # The usual case, and much the quickest: all records have the same fields.
            values = list(chain.from_iterable(map(itemgetter(*records[0]), records)))
            return {name: values[position :: len(records[0])] for position, name in enumerate(records[0])}
    names = dict.fromkeys(chain.from_iterable(records))
    if len(names) * len(records) > _MOST_CELLS:
        raise _TooSparse
    return {name: [record.get(name) for record in records] for name in names}


def dig(value: Any, path: str) -> Any:
    """The value at a dotted path, or None."""
    for step in path.split("."):
        value = value.get(step) if isinstance(value, Mapping) else None
    return value


def to_cells(values: Sequence[Any], rows: Rows, *, source: str) -> Cells:
    """One column of Python values as text."""
    if values and type(values[0]) is str:
        with suppress(pa.ArrowTypeError, UnicodeError):
            return Cells(pa.array(values, pa.string()))
    kinds = set(map(type, values)) - {NoneType}
    try:
        if kinds <= {str}:
            return Cells(pa.array(values, pa.string()))
        if kinds <= {int, Decimal, float} or kinds == {bool}:
            text = _numbers_as_text(values, kinds)
            return Cells(text, present(text))
        if kinds <= {dict, list}:
            text = pa.array([None if value is None else encode_json(value) for value in values], pa.string())
            literal = present(text)
        else:
            text = pa.array(list(map(_spell, values)), pa.string())
            literal = np.array([isinstance(value, _LITERALS) for value in values])
    except RecursionError:
        raise too_deep(source) from None
    except (TypeError, ValueError) as error:
        raise Refusal(f"{source}: a value is neither text nor JSON; convert it first", str(error)) from None
    may_be_deep = literal & mask(pc.greater(pc.binary_length(text), limits.JSON_DEPTH))
    for row, document in zip(rows[may_be_deep].tolist(), text.filter(may_be_deep).to_pylist(), strict=True):
        if is_too_deep(document, within=1):
            raise too_deep(f"{source}, row {row}")
    return Cells(text, literal)


def _numbers_as_text(values: Sequence[Any], kinds: set[type]) -> pa.Array:
    if kinds in ({int}, {bool}):
        with suppress(OverflowError):
            return pa.array(values, pa.int64() if int in kinds else pa.bool_()).cast(pa.string())
    return pa.array([None if value is None else str(value) for value in values], pa.string())


def _spell(value: Any) -> str | None:
    """One Python value as the text of a cell."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, float | Decimal | UUID):
        return str(value)
    if isinstance(value, _LITERALS):
        return encode_json(value).decode()
    raise TypeError(f"Its type is {type(value).__name__}.")


def to_records(batch: Batch, only: Collection[str] | None = None) -> list[dict[str, Any]]:
    """The reverse of `to_batches`, for all fields or only for some."""
    records: list[dict[str, Any]] = [{} for _ in batch.rows]
    for name, cells in batch.columns.items():
        for index, text in enumerate(cells.text.to_pylist() if only is None or name in only else ()):
            if cells.absent is None or not cells.absent[index]:
                is_literal = cells.literal is not None and cells.literal[index]
                records[index][name] = decode_json(text) if is_literal else text
    return records
