"""The fields that a feed declares to be about a person: the texts that they hold, and what they are once blanked."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import msgspec

from bookshop_ingest.cells.column_types import NUMBER_TYPES, TEXT_TYPES, TIME_TYPES
from bookshop_ingest.common.errors import Refusal, listed
from bookshop_ingest.contract.table import Column, Table

# Decimals, so that the numbers which stay in a document keep every digit.
_DECODER, _ENCODER = msgspec.json.Decoder(float_hook=Decimal), msgspec.json.Encoder(decimal_format="number")
# A whole address is one word, so that zoe@example.com is not found in chloe.zoe@example.com.
_WORD = re.compile(r"[\w+](?:[\w@.+'-]*\w)?")
_MOST_WORDS = 8
_MARKERS = {
    **dict.fromkeys(NUMBER_TYPES, "0"),
    **dict.fromkeys(TIME_TYPES, "1970-01-01"),
    **dict.fromkeys(("json", "jsonb", "array"), "{}"),
    "bool": "false",
    "uuid": "00000000-0000-0000-0000-000000000000",
}


@dataclass(frozen=True, order=True)
class Field:
    """A column, or a part of a JSON one.

    :param child: the name of the child table that has it, or nothing for the feed's own table
    """

    child: str
    column: str
    path: tuple[str, ...] = ()

    def __str__(self) -> str:
        return ".".join(filter(None, [self.child, self.column, *self.path]))


def declared_fields(
    names: Sequence[str], table: Table, children: Mapping[str, tuple[str, Table]], version: str | None
) -> list[Field]:
    """The fields that `personal=` names.

    :param children: by the path of its list, each child table's name and definition
    """
    owners = {"": ("", table)}
    for list_path, (child, definition) in children.items():
        owners |= dict.fromkeys([f"{list_path}.", f"{child}.", f"{child.rpartition('.')[2]}."], (child, definition))
    fields = set()
    for name in names:
        prefix = "" if name in table.columns else max(filter(name.startswith, owners), key=len)
        (child, owner), rest = owners[prefix], name.removeprefix(prefix)
        column, *path = [rest] if rest in owner.columns else rest.split(".")
        if column not in owner.columns or (path and not owner.columns[column].is_json):
            raise Refusal(
                f"personal= names {name}, which is no column of {owner.name} and lies within no JSON column; "
                f"name one of {listed(owner.columns)}"
            )
        if not path and column not in owner.key:
            _refuse_unless_blankable(owner.columns[column], is_version=not child and column == version)
        fields.add(Field(child, column, tuple(path)))
    return sorted(fields)


def _refuse_unless_blankable(column: Column, *, is_version: bool) -> None:
    if column.generated or is_version:
        raise Refusal(f"personal= names {column.name}, which is generated or the table's version; leave it out")
    if column.not_null and column.type.name not in {*TEXT_TYPES, *_MARKERS}:
        raise Refusal(f"personal= names {column.name}, whose type has no blank value; let the column be null")


def blanked(column: Column, fields: Sequence[Field], text: str | None, key: str | None) -> str | None:
    """A stored or checked value of a column, once these fields of it are blanked."""
    if text is None:
        return None
    if all(each.path for each in fields):
        return without_paths(text, [each.path for each in fields])
    if not column.not_null:
        return None
    if column.type.name not in TEXT_TYPES:
        return _MARKERS[column.type.name]
    # Each row has its own marker, as the column may be unique.
    marker = f"erased {hashlib.sha256(key.encode()).hexdigest()[:12]}" if key else "erased"
    longest = column.type.modifier - 4 if column.type.modifier > 0 else len(marker)
    return marker if len(marker) <= longest else marker[-longest:]


def without_paths(text: str, paths: Sequence[Sequence[str]]) -> str:
    """A document with null at each of these paths. A path leads through every item of a list."""
    document = _parsed(text)
    holders = [(holder, path[-1]) for path in paths for holder in _at(document, path[:-1]) if isinstance(holder, dict)]
    filled = [(holder, name) for holder, name in holders if holder.get(name) is not None]
    for holder, name in filled:
        holder[name] = None
    return _ENCODER.encode(document).decode() if filled else text


def texts_at(text: str, path: Sequence[str]) -> list[str]:
    """The strings and numbers that a document has at a path, or beneath it."""
    return [leaf for found in _at(_parsed(text), path) for leaf in _leaves(found)]


def addresses_in(text: str) -> list[str]:
    return [word for word in _WORD.findall(text) if "@" in word]


def phrases_in(cells: Any) -> Iterator[str]:
    """Each text within some cells, and each run of its words. A cell may itself be a document."""
    for text in _leaves(cells):
        if text[:1] in ("{", "[", '"') and (document := _parsed(text)) != text:
            yield from phrases_in(document)
            continue
        yield text
        words = list(_WORD.finditer(text))
        for number, first in enumerate(words):
            yield from (text[first.start() : last.end()] for last in words[number : number + _MOST_WORDS])


def _parsed(text: str) -> Any:
    """A document, or the text itself if it is none."""
    try:
        return _DECODER.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return text


def _at(document: Any, path: Sequence[str]) -> Iterator[Any]:
    if isinstance(document, list):
        yield from (found for item in document for found in _at(item, path))
    elif not path:
        yield document
    elif isinstance(document, dict) and path[0] in document:
        yield from _at(document[path[0]], path[1:])


def _leaves(document: Any) -> Iterator[str]:
    waiting = [document]
    while waiting:
        item = waiting.pop()
        if isinstance(item, dict | list | tuple):
            waiting += item.values() if isinstance(item, dict) else item
        elif item is not None and not isinstance(item, bool):
            yield str(item)
