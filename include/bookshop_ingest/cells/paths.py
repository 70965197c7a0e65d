"""JMESPath, as the settings and options use it."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import jmespath

from bookshop_ingest.common.errors import Refusal

BOOLEANS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0"), False),
}
_PROJECTIONS = ("projection", "filter_projection", "flatten", "pipe")


def search(path: str, document: Any, setting: str) -> Any:
    if type(document) is dict and path.isidentifier() and path.isascii():
        return document.get(path)  # This is the usual path, and is asked of every record.
    try:
        return _compiled(path).search(document) if path else document
    except (jmespath.exceptions.JMESPathError, TypeError) as error:
        raise Refusal(f"{setting}={path!r} is not a JMESPath that fits the data; correct it", str(error)) from None


def as_boolean(value: Any) -> bool | None:
    """Read a value as true or false, or as None if it is empty. Raises ValueError for anything else."""
    if value is None or value == "":
        return None
    try:
        return BOOLEANS[str(value).strip().lower()]
    except KeyError:
        raise ValueError from None


def before_projection(path: str, document: Any) -> Any:
    """What a path starts from before it filters or flattens: `orders`, for `orders[?paid].refunds[]`."""
    return _base(path).search(document) if path else document


def holder_of(path: str, document: Any) -> Any:
    """The object in which a path finds its list: `lines`, for `lines.edges[].node`."""
    node = _base(path).parsed
    if node["type"] != "subexpression":
        return document
    return jmespath.parser.ParsedResult(path, node | {"children": node["children"][:-1]}).search(document)


def names_in(path: str, setting: str) -> set[str]:
    """Every field that a path names, at any depth."""
    try:
        names, waiting = set(), [_compiled(path).parsed]
    except jmespath.exceptions.JMESPathError as error:
        raise Refusal(f"{setting}={path!r} is not a JMESPath; correct it", str(error)) from None
    while waiting:
        node = waiting.pop()
        if node["type"] == "field":
            names.add(node["value"])
        waiting += [child for child in node["children"] if isinstance(child, dict)]
    return names


@lru_cache
def _compiled(path: str) -> Any:
    return jmespath.compile(path)


@lru_cache
def _base(path: str) -> Any:
    return jmespath.parser.ParsedResult(path, _without_projection(_compiled(path).parsed))


def _without_projection(node: dict[str, Any]) -> dict[str, Any]:
    if node["type"] in _PROJECTIONS:
        return _without_projection(node["children"][0])
    if node["type"] == "subexpression":
        return node | {"children": [*node["children"][:-1], _without_projection(node["children"][-1])]}
    return node
