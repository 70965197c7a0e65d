"""The records that `deleted_path` says are gone."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import jmespath
import numpy as np

from bookshop_ingest.cells.batches import Batch, Source
from bookshop_ingest.cells.json_text import decode_json
from bookshop_ingest.cells.paths import as_boolean, names_in, search
from bookshop_ingest.cells.records import to_records
from bookshop_ingest.common.errors import Refusal, shown

_BOOLEAN, _NUMBER, _TEXT, _DOCUMENT, _CONDITION = "true or false", "a number", "text", "JSON", "a condition"
_KINDS = {bool: _BOOLEAN, int: _NUMBER, float: _NUMBER, str: _TEXT}


def with_deletions(source: Source, path: str | None) -> Source:
    """The same source, with its batches marking the records that the path says are deleted."""
    if not path:
        return source
    return replace(source, read=lambda context: (_marked(each, path, source) for each in source.read(context)))


def _marked(batch: Batch, path: str, source: Source) -> Batch:
    names = names_in(path, "deleted_path")
    if batch.rules.has_header and not names.intersection(batch.columns):
        raise Refusal(f"{source.name} has no column that deleted_path={path!r} names; spell it as the header does")
    deleted = np.zeros(len(batch.rows), bool) if batch.deleted is None else batch.deleted.copy()
    uses = dict(_uses(jmespath.compile(path).parsed)) if batch.rules.has_header else {}
    for index, record in enumerate(to_records(batch, names)):
        for name in uses.keys() & record.keys():
            try:
                record[name] = _as_used(record[name], uses[name])
            except ValueError:
                raise Refusal(
                    f"{source.name}, {source.row_name(batch.rows[index])}: deleted_path={path!r} takes {name} for "
                    f"{uses[name]}, which it is not; compare it with a value of its own kind",
                    f"It is {shown(record[name])}",
                ) from None
        answer = search(path, record, "deleted_path")
        try:
            deleted[index] |= bool(as_boolean(answer))
        except ValueError:
            raise Refusal(
                f"{source.name}, {source.row_name(batch.rows[index])}: deleted_path={path!r} gives neither true nor "
                'false; compare the field, as in "status == \'deleted\'" or "deleted_at != `null`"',
                f"It gives {shown(str(answer))}",
            ) from None
    return replace(batch, deleted=deleted)


def _uses(node: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield each column that a parsed path takes for one kind of value, with that kind.

    To JMESPath, values of different kinds are never equal. So with MySQL's booleans, which are numbers, or a file's,
    which are text, ``active != `true` `` would be true of every row.
    """
    children = [each for each in node["children"] if isinstance(each, Mapping)]
    fields = [each["value"] for each in children if each["type"] == "field"]
    literals = [each["value"] for each in children if each["type"] == "literal"]
    if node["type"] in ("subexpression", "index_expression", "projection", "filter_projection", "flatten"):
        if children[0]["type"] == "field":
            yield children[0]["value"], _DOCUMENT
        else:
            yield from _uses(children[0])
        return
    if node["type"] == "comparator" and fields and literals and type(literals[0]) in _KINDS:
        yield fields[0], _KINDS[type(literals[0])]
    elif node["type"] in ("not_expression", "and_expression", "or_expression"):
        yield from ((name, _CONDITION) for name in fields)
    for child in children:
        yield from _uses(child)


def _as_used(value: Any, kind: str) -> Any:
    """A cell as the kind of value that the path takes it for. Raises `ValueError` if it is not of that kind."""
    if value is None or (kind != _TEXT and isinstance(value, str) and not value.strip()):
        return None
    if kind == _TEXT:
        return str(value).lower() if isinstance(value, bool) else str(value)
    if kind == _BOOLEAN:
        return as_boolean(str(value).strip())
    if kind == _NUMBER:
        number = float(value) if isinstance(value, str) else value
        return int(value) if isinstance(value, str) and value.strip().lstrip("-").isdigit() else number
    if kind == _DOCUMENT:
        return decode_json(value) if isinstance(value, str) else value
    with suppress(ValueError):  # Any other value, such as a time, is true for being there.
        return as_boolean(str(value).strip())
    return value
