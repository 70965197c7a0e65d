"""Turns the entries of `dags/bookshop_feeds.py` into tasks."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from difflib import get_close_matches
from functools import cache
from types import SimpleNamespace
from typing import Any

from airflow.sdk import DAG, Asset, BaseOperator, TaskGroup

from bookshop import (
    STORAGE_CONN_ID,
    WAREHOUSE_CONN_ID,
    BookshopApiToWarehouseOperator,
    BookshopFileSensor,
    BookshopFilesToWarehouseOperator,
    BookshopLoadOperator,
    BookshopSqlToWarehouseOperator,
    BookshopWarehouseHook,
    sql_folders,
    written_tables,
)
from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.common.options import Options
from bookshop_ingest.postgres import ddl
from bookshop_routes import Route, set_route

Entry = Mapping[str, Any]

_OPERATORS: dict[str, type[Any]] = {
    "endpoint": BookshopApiToWarehouseOperator,
    "prefix": BookshopFilesToWarehouseOperator,
    "source": BookshopSqlToWarehouseOperator,
    "query": BookshopSqlToWarehouseOperator,
}
# These say where and when a feed runs, and are no arguments of its operator.
_PLACING = ("schedule", "group", "channel", "slack_conn_id")
_LONGEST_WAIT = timedelta(hours=4)


def load_tasks(feeds: Mapping[str, Entry]) -> dict[str, BookshopLoadOperator]:
    """A task `load_<name>` for each feed, by the feed's name. Call it within a DAG.

    A feed has the arguments of its operator: which its `endpoint`, `prefix`, `source` or `query` chooses.
    `wait_for` is a pattern for a file under the prefix, which a task `wait_for_<name>` awaits first.
    A feed with a `schedule` is left out, as `own_schedules` gives it a DAG of its own.
    A mistake in an entry raises here, so that Airflow shows it as an import error.
    """
    loads: dict[str, BookshopLoadOperator] = {}
    groups: dict[str, TaskGroup] = {}
    for name, entry in feeds.items():
        if "schedule" in entry:
            continue
        with _blamed_on(name):
            label = entry.get("group") or (name if entry.get("wait_for") else None)
            if label and label not in groups:
                # Task ids stay as they are, so a feed keeps its past runs when it changes its group.
                groups[label] = TaskGroup(f"{_as_id(label)}_feeds", prefix_group_id=False, group_display_name=label)
            with groups[label] if label else nullcontext():
                loads[name] = load_task(name, entry)
    return loads


def own_schedules(*feed_lists: Mapping[str, Entry]) -> dict[str, tuple[Any, dict[str, Entry]]]:
    """By its id, the schedule and the feeds of a DAG for each feed with a `schedule`, or each group of such feeds."""
    dags: dict[str, tuple[Any, dict[str, Entry]]] = {}
    for name, entry in (feed for feeds in feed_lists for feed in feeds.items() if "schedule" in feed[1]):
        with _blamed_on(name):
            dag_id = f"bookshop_feed_{_as_id(entry.get('group') or name)}"
            schedule, members = dags.setdefault(dag_id, (entry["schedule"], {}))
            if schedule != entry["schedule"] or name in members:
                raise Refusal(f"{dag_id} has a feed of that name or of another schedule; give it another group")
            members[name] = {option: value for option, value in entry.items() if option not in ("schedule", "group")}
    return dags


def load_task(name: str, entry: Entry) -> BookshopLoadOperator:
    """One feed's load, with its wait before it."""
    kinds = [kind for kind in _OPERATORS if kind in entry]
    if len(kinds) != 1:
        raise Refusal(
            'give it either an "endpoint" of an API, a "prefix" of files, or a database\'s "source" or "query"'
        )
    operator, own = _OPERATORS[kinds[0]], [*_PLACING, *["wait_for"] * ("prefix" in kinds)]
    _refuse_unknown(entry, operator, own)
    arguments = {option: value for option, value in entry.items() if option not in own}
    load: BookshopLoadOperator = operator(task_id=f"load_{name}", **arguments)
    Options.of(load)
    load.add_outlets(Asset(table) for table in load.written_tables())
    if awaited := entry.get("wait_for"):
        wait = BookshopFileSensor(
            task_id=f"wait_for_{name}",
            conn_id=entry.get("conn_id", STORAGE_CONN_ID),
            key=entry["prefix"] + awaited,
            timeout=_LONGEST_WAIT,
            retries=0,  # Each retry would wait the whole time again.
        )
        wait >> load
    if "slack_conn_id" in entry and not entry.get("channel"):
        raise Refusal('slack_conn_id= is the webhook of its channel; name that too, as in "channel": "#acme"')
    if channel := entry.get("channel"):
        for task in (load, *load.upstream_list):
            set_route(task, Route(channel, entry.get("slack_conn_id")))
    return load


def tables_of(name: str, entry: Entry, dag: DAG) -> list[str]:
    """The tables that a feed writes, without adding its tasks to the DAG at hand."""
    with _blamed_on(name):
        target = ddl.resolve_table(entry.get("table", ""), folders := sql_folders(dag))
        return written_tables(target, Options.of(SimpleNamespace(**entry)), folders)


def create_tables(entry: Entry) -> None:
    """Make those of a feed's tables that are missing, for a reader that may come before its first load."""
    hook = BookshopWarehouseHook(entry.get("warehouse_conn_id", WAREHOUSE_CONN_ID))
    hook.create_missing_tables(entry["table"], Options.of(SimpleNamespace(**entry)))


@contextmanager
def _blamed_on(name: str) -> Iterator[None]:
    try:
        yield
    except (Refusal, TypeError, ValueError) as error:
        raise ValueError(f"The feed {name!r} is not right: {error}") from None


def _as_id(label: str) -> str:
    return re.sub(r"\W+", "_", label).lower()


def _refuse_unknown(arguments: Mapping[str, Any], operator: type[BaseOperator], more: list[str]) -> None:
    known = {*more, *_arguments_of(operator)}
    for name in arguments.keys() - known:
        similar = get_close_matches(name, known, n=1)
        remedy = f"did you mean {similar[0]!r}?" if similar else "docs/reference.md lists them"
        raise Refusal(f"{operator.__name__} has no option {name!r}; {remedy}")


@cache
def _arguments_of(operator: type[BaseOperator]) -> set[str]:
    constructors = [vars(base)["__init__"] for base in operator.__mro__ if "__init__" in vars(base)]
    return {name for each in constructors for name in inspect.signature(each).parameters}
