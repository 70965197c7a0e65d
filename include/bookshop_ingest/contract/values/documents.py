"""JSON columns and array columns."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bookshop_ingest.cells.batches import Cells, ReadContext, Rows, mask, present, text_bytes, without
from bookshop_ingest.cells.json_text import decode_json, encode_json, is_too_deep, too_deep
from bookshop_ingest.cells.records import to_cells
from bookshop_ingest.contract.values.converted import BadValue, Converted, Converter, convert_each_distinct

# Escapes are matched from the left, so that the text `\\u0000` is left alone.
_ESCAPED_NUL = re.compile(r"(\\\\)|\\u0000")
_BRACED_ITEM = re.compile(r'\s*(?:"((?:[^"\\]|\\.)*)"|((?:[^",{}\\]|\\.)+?))\s*,', re.DOTALL)


def as_json(cells: Cells) -> pa.Array:
    """Each cell as a JSON value: literals as they are, and the rest as strings."""
    text = cells.text
    if cells.literal is not None:  # JSON has no literal for a formula's error, NaN or infinity.
        text = without(text, cells.literal & ~mask(pc.match_substring_regex(text, r"^-?[#nNsiI]")))
    content = np.frombuffer(text_bytes(text), np.uint8)
    for code in (ord("\\"), ord('"'), *np.unique(content[content < 0x20]).tolist()):
        if code in content:
            text = pc.replace_substring(text, chr(code), encode_json(chr(code)).decode()[1:-1])
    return pc.coalesce(pc.binary_join_element_wise('"', text, '"', ""), cells.text)


def as_object(fields: Mapping[str, Cells]) -> pa.Array:
    """For each row, a JSON object of the fields that it has, or null if it has none."""
    members = [
        pc.binary_join_element_wise(f",{encode_json(name).decode()}:", as_json(cells), "")
        for name, cells in fields.items()
    ]
    joined = pc.binary_join_element_wise(*members, "", null_handling="replace")
    objects = pc.binary_join_element_wise(pc.binary_replace_slice(joined, 0, 1, "{"), "}", "")
    return without(objects, mask(pc.equal(joined, "")))


def without_escaped_nul(text: pa.Array, context: ReadContext, column: str) -> pa.Array:
    suspect = mask(pc.match_substring(text, "\\u0000"))
    if not suspect.any():
        return text
    cleaned = convert_each_distinct(without(text, ~suspect), lambda json: _ESCAPED_NUL.sub(r"\1", json), pa.string())
    if mask(pc.not_equal(cleaned.values, text)).any():
        context.note_on_cells(f"{column}: NUL characters were removed")
    return pc.coalesce(cleaned.values, text)


def to_json(cells: Cells, rows: Rows, *, context: ReadContext, column: str, source: str) -> Converted:
    if cells.json_strings:
        return Converted(without_escaped_nul(as_json(cells), context, column))

    def parsed(text: str) -> str:
        _decode(text, f"{source}, {column}")
        return text

    converted = convert_each_distinct(cells.text, parsed, pa.string())
    return replace(converted, values=without_escaped_nul(converted.values, context, column))


def to_array(
    cells: Cells, rows: Rows, *, element: Converter, context: ReadContext, column: str, source: str
) -> Converted:
    """Convert lists to PostgreSQL's array literals. A list is rejected if `element` rejects any of its items."""
    texts = without_escaped_nul(cells.text, context, column).fill_null("[]")
    is_not_a_list = np.zeros(len(rows), bool)
    if cells.literal is not None and (cells.literal & mask(pc.starts_with(texts, "[")) | ~present(cells.text)).all():
        lists = decode_json(f"[{','.join(texts.to_pylist())}]")  # The source has shown each to be valid JSON.
    else:
        lists = []
        for index, text in enumerate(texts.to_pylist()):
            try:
                lists.append(_items(text, f"{source}, {column}"))
            except BadValue:
                lists.append([])
                is_not_a_list[index] = True
    lengths = np.array([len(items) for items in lists])
    row_of_item = np.repeat(np.arange(len(rows)), lengths)
    items = to_cells([item for each in lists for item in each], rows[row_of_item], source=source)
    inner = element(replace(items, json_strings=True), rows[row_of_item]) if len(row_of_item) else Converted(items.text)

    item_texts = inner.values.cast(pa.string())
    escaped = pc.replace_substring(pc.replace_substring(item_texts, "\\", "\\\\"), '"', '\\"')
    quoted = pc.binary_join_element_wise('"', escaped, '"', "").fill_null("NULL")
    grouped = pa.ListArray.from_arrays(np.append(0, lengths.cumsum()).astype(np.int32), quoted)
    literals = pc.binary_join_element_wise("{", pc.binary_join(grouped, ","), "}", "")
    converted = Converted(without(literals, ~present(cells.text))).rejecting(
        is_not_a_list, 'is not a list such as ["a", "b"]'
    )
    for bad, reason in inner.problems:
        converted = converted.rejecting(np.isin(np.arange(len(rows)), row_of_item[bad]), f"has an item that {reason}")
    return converted


def _items(text: str, where: str) -> list[Any]:
    """The items of a JSON list, or of a flat array as PostgreSQL prints it."""
    if text.startswith("{") and text.endswith("}"):
        rest, items, position = text[1:-1] + ",", [], 0
        while match := _BRACED_ITEM.match(rest, position):
            quoted, bare = match.groups()
            if bare is not None and not bare.strip():
                break
            is_null = bare is not None and bare.upper() == "NULL"
            items.append(None if is_null else re.sub(r"(?s)\\(.)", r"\1", quoted if bare is None else bare))
            position = match.end()
        if position == len(rest) or not text[1:-1].strip():
            return items
    elif isinstance(parsed := _decode(text, where), list):
        return parsed
    raise BadValue


def _decode(text: str, where: str) -> Any:
    if text.lstrip()[:1] in "[{" and is_too_deep(text):
        raise too_deep(where)
    try:
        return decode_json(text)
    except (msgspec.DecodeError, ArithmeticError):
        raise BadValue("is not JSON") from None
