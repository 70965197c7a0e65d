"""Turns the entries of `dags/bookshop_feeds.py` into tasks."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from datetime import timedelta
from difflib import get_close_matches
from typing import Any

from airflow.sdk import Asset, BaseOperator

from bookshop import (
    STORAGE_CONN_ID,
    BookshopApiToWarehouseOperator,
    BookshopFileSensor,
    BookshopFilesToWarehouseOperator,
    BookshopLoadOperator,
    BookshopSqlToWarehouseOperator,
)
from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.common.options import Options

_OPERATORS: dict[str, type[Any]] = {
    "endpoint": BookshopApiToWarehouseOperator,
    "prefix": BookshopFilesToWarehouseOperator,
    "source": BookshopSqlToWarehouseOperator,
    "query": BookshopSqlToWarehouseOperator,
}
_LONGEST_WAIT = timedelta(hours=4)


def load_tasks(feeds: Mapping[str, Mapping[str, Any]]) -> dict[str, BookshopLoadOperator]:
    """A task `load_<name>` for each feed, by the feed's name. Call it within a DAG.

    A feed has the arguments of its operator: which its `endpoint`, `prefix`, `source` or `query` chooses.
    `wait_for` is a pattern for a file under the prefix, which a task `wait_for_<name>` awaits first.
    A mistake in an entry raises here, so that Airflow shows it as an import error.
    """
    loads = {}
    for name, entry in feeds.items():
        try:
            loads[name] = _load_task(name, dict(entry))
        except (Refusal, TypeError, ValueError) as error:
            raise ValueError(f"The feed {name!r} is not right: {error}") from None
    return loads


def _load_task(name: str, arguments: dict[str, Any]) -> BookshopLoadOperator:
    kinds = [kind for kind in _OPERATORS if kind in arguments]
    if len(kinds) != 1:
        raise Refusal(
            'give it either an "endpoint" of an API, a "prefix" of files, or a database\'s "source" or "query"'
        )
    operator = _OPERATORS[kinds[0]]
    _refuse_unknown(arguments, operator, ["wait_for"] * ("prefix" in kinds))
    awaited = arguments.pop("wait_for", None)
    load: BookshopLoadOperator = operator(task_id=f"load_{name}", **arguments)
    Options.of(load)
    load.add_outlets(Asset(table) for table in load.written_tables())
    if awaited:
        wait = BookshopFileSensor(
            task_id=f"wait_for_{name}",
            conn_id=arguments.get("conn_id", STORAGE_CONN_ID),
            key=arguments["prefix"] + awaited,
            timeout=_LONGEST_WAIT,
            retries=0,  # Each retry would wait the whole time again.
        )
        wait >> load
    return load


def _refuse_unknown(arguments: Mapping[str, Any], operator: type[BaseOperator], more: list[str]) -> None:
    constructors = [vars(base)["__init__"] for base in operator.__mro__ if "__init__" in vars(base)]
    known = {*more, *(name for each in constructors for name in inspect.signature(each).parameters)}
    for name in arguments.keys() - known:
        similar = get_close_matches(name, known, n=1)
        remedy = f"did you mean {similar[0]!r}?" if similar else "docs/reference.md lists them"
        raise Refusal(f"{operator.__name__} has no option {name!r}; {remedy}")
