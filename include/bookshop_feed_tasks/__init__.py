"""Turns the entries of `dags/bookshop_feeds.py` into tasks."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from difflib import get_close_matches
from functools import cache
from typing import Any, TypeAlias

from airflow.sdk import DAG, Asset, AssetAlias, BaseOperator, TaskGroup

from bookshop import (
    STORAGE_CONN_ID,
    WAREHOUSE_CONN_ID,
    BookshopApiToWarehouseOperator,
    BookshopFileSensor,
    BookshopFilesToWarehouseOperator,
    BookshopLoadOperator,
    BookshopMirrorOperator,
    BookshopSqlToWarehouseOperator,
    BookshopWarehouseHook,
    mirrored_tables,
    source_database,
    sql_folders,
    written_tables,
)
from bookshop.routes import Route, set_route
from bookshop_ingest import Mirror, Options, Refusal, resolve_table

Entry = Mapping[str, Any]
Load: TypeAlias = BookshopLoadOperator | BookshopMirrorOperator

_OPERATORS: dict[str, type[Any]] = {
    "endpoint": BookshopApiToWarehouseOperator,
    "prefix": BookshopFilesToWarehouseOperator,
    "source": BookshopSqlToWarehouseOperator,
    "query": BookshopSqlToWarehouseOperator,
    "schema": BookshopMirrorOperator,
}
# These options say when a feed runs, how it is grouped and who hears of it. They are not passed to its operator.
_NON_OPERATOR_OPTIONS = ("schedule", "group", "channel", "slack_conn_id")
_LONGEST_WAIT = timedelta(hours=4)


def load_tasks(feeds: Mapping[str, Entry]) -> dict[str, Load]:
    """A task `load_<name>` for each feed, by the feed's name. Call it within a DAG.

    An entry's `endpoint`, `prefix`, `source`, `query` or `schema` chooses its operator, whose arguments it holds.
    `wait_for` is a pattern for a file under the prefix, which a task `wait_for_<name>` awaits first.
    A feed with a `schedule` is left out, as `own_schedules` gives it a DAG of its own.
    A mistake in an entry raises here, so that Airflow shows it as an import error.
    """
    loads: dict[str, Load] = {}
    groups: dict[str, TaskGroup] = {}
    for name, entry in feeds.items():
        if "schedule" in entry:
            continue
        with _naming_feed_in_errors(name):
            label = entry.get("group") or (name if entry.get("wait_for") else None)
            if label and label not in groups:
                # Task ids stay as they are, so a feed keeps its past runs when it changes its group.
                groups[label] = TaskGroup(f"{_as_id(label)}_feeds", prefix_group_id=False, group_display_name=label)
            with groups[label] if label else nullcontext():
                loads[name] = load_task(name, entry)
    return loads


def own_schedules(*feed_lists: Mapping[str, Entry]) -> dict[str, tuple[Any, dict[str, Entry]]]:
    """The schedule and the feeds of each extra DAG, by the DAG's id.

    A feed with a `schedule` gets a DAG of its own, which it shares with any such feeds of the same `group`.
    """
    dags: dict[str, tuple[Any, dict[str, Entry]]] = {}
    for name, entry in (feed for feeds in feed_lists for feed in feeds.items() if "schedule" in feed[1]):
        with _naming_feed_in_errors(name):
            dag_id = f"bookshop_feed_{_as_id(entry.get('group') or name)}"
            schedule, members = dags.setdefault(dag_id, (entry["schedule"], {}))
            if schedule != entry["schedule"] or name in members:
                raise Refusal(f"{dag_id} has a feed of that name or of another schedule; give it another group")
            members[name] = {option: value for option, value in entry.items() if option not in ("schedule", "group")}
    return dags


def load_task(name: str, entry: Entry) -> Load:
    """Make one feed's load and, if the feed has a `wait_for`, the sensor that comes before it."""
    kinds = [kind for kind in _OPERATORS if kind in entry]
    if len(kinds) != 1:
        raise Refusal(
            'give it either an "endpoint" of an API, a "prefix" of files, '
            'or a database\'s "source", "query" or "schema"'
        )
    operator, feed_options = _OPERATORS[kinds[0]], list(_NON_OPERATOR_OPTIONS)
    if "prefix" in entry:
        feed_options.append("wait_for")
    _refuse_unknown(entry, operator, feed_options)
    arguments = {option: value for option, value in entry.items() if option not in feed_options}
    load: Load = operator(task_id=f"load_{name}", **arguments)
    if isinstance(load, BookshopMirrorOperator):
        # Which tables a pattern matches is known only when the task runs, so their assets go through an alias.
        load.add_outlets([AssetAlias(load.mirror.into)])
    else:
        load.given_options()  # This refuses a bad option now, and not when the task runs.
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
    with _naming_feed_in_errors(name):
        if "schema" in entry:
            return mirrored_tables(Mirror.given_in(entry))
        target = resolve_table(entry.get("table", ""), folders := sql_folders(dag))
        return written_tables(target, Options.given_in(entry), folders)


def create_tables(entry: Entry) -> None:
    """Make those of a feed's tables that are missing, for a reader that may come before its first load."""
    hook = BookshopWarehouseHook(entry.get("warehouse_conn_id", WAREHOUSE_CONN_ID))
    if "schema" in entry:
        hook.create_mirrored_tables(Mirror.given_in(entry), source_database(entry["conn_id"]))
    else:
        hook.create_missing_tables(entry["table"], Options.given_in(entry))


@contextmanager
def _naming_feed_in_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (Refusal, TypeError, ValueError) as error:
        raise ValueError(f"The feed {name!r} is not right: {error}") from None


def _as_id(label: str) -> str:
    return re.sub(r"\W+", "_", label).lower()


def _refuse_unknown(arguments: Mapping[str, Any], operator: type[BaseOperator], feed_options: list[str]) -> None:
    known = {*feed_options, *_arguments_of(operator)}
    for name in arguments.keys() - known:
        similar = get_close_matches(name, known, n=1)
        remedy = f"did you mean {similar[0]!r}?" if similar else "docs/reference.md lists them"
        raise Refusal(f"{operator.__name__} has no option {name!r}; {remedy}")


@cache
def _arguments_of(operator: type[BaseOperator]) -> set[str]:
    constructors = [vars(base)["__init__"] for base in operator.__mro__ if "__init__" in vars(base)]
    return {name for each in constructors for name in inspect.signature(each).parameters}
