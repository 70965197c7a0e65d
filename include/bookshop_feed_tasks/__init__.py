"""Turns the entries of `dags/bookshop_feeds.py` into tasks."""

from __future__ import annotations

import inspect
import re
from collections.abc import Mapping
from contextlib import nullcontext, suppress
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
from bookshop_feed_tasks.broken import BookshopBrokenFeedOperator, broken_feeds, current_dag, keep_only
from bookshop_feed_tasks.schedules import Entry, as_id, fault_in_schedule, has_own_dag, own_schedules
from bookshop_ingest import Mirror, Options, Refusal, mask_secrets, resolve_table

__all__ = [
    "Entry",
    "Load",
    "broken_feeds",
    "clashes",
    "create_tables",
    "load_task",
    "load_tasks",
    "mirror_of",
    "own_schedules",
    "tables_of",
    "warnings_about",
]

Load: TypeAlias = BookshopLoadOperator | BookshopMirrorOperator | BookshopBrokenFeedOperator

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
_MISTAKES = (Refusal, AttributeError, TypeError, ValueError)


def load_tasks(feeds: Mapping[str, Entry]) -> dict[str, Load]:
    """A task `load_<name>` for each feed, by the feed's name. Call it within a DAG.

    An entry's `endpoint`, `prefix`, `source`, `query` or `schema` chooses its operator, whose arguments it holds.
    `wait_for` is a pattern for a file under the prefix, which a task `wait_for_<name>` awaits first.
    A feed with a `schedule` is left out, as `own_schedules` gives it a DAG of its own.
    An entry with a mistake gets a task that fails and names it, so that the other feeds still run.
    """
    loads: dict[str, Load] = {}
    groups: dict[str, TaskGroup] = {}
    for name, entry in feeds.items():
        if has_own_dag(entry):
            continue
        label = str(entry.get("group") or (name if entry.get("wait_for") else ""))
        if label and as_id(label) not in groups:
            # Task ids stay as they are, so a feed keeps its past runs when it changes its group.
            groups[as_id(label)] = TaskGroup(f"{as_id(label)}_feeds", prefix_group_id=False, group_display_name=label)
        with groups[as_id(label)] if label else nullcontext():
            loads[name] = _load_or_its_fault(name, entry)
    return loads


def _load_or_its_fault(name: str, entry: Entry) -> Load:
    dag = current_dag()
    before = set(dag.task_dict)
    try:
        return load_task(name, entry)
    except Exception as error:  # Airflow has many kinds of error for an argument that it does not take.
        fault = mask_secrets(f"The feed {name!r} is not right: {error}")
    # An operator joins its DAG before all its arguments have been checked.
    keep_only(dag, before)
    task_id = re.sub(r"[^\w.-]", "_", f"load_{name}")
    broken = BookshopBrokenFeedOperator(task_id=task_id, fault=fault, tables=tables_of(entry, dag))
    if isinstance(channel := entry.get("channel"), str):
        set_route(broken, Route(channel, entry.get("slack_conn_id")))
    return broken


def clashes(*feed_lists: Mapping[str, Entry]) -> list[str]:
    """What is wrong with each entry that cannot share its DAG, though it may be right by itself."""
    members = (member for _, feeds in own_schedules(*feed_lists).values() for member in feeds.items())
    return [f"The feed {name!r} is not right: {fault}" for name, each in members if (fault := fault_in_schedule(each))]


def warnings_about(entry: Entry) -> list[str]:
    """What an entry allows, but is unlikely to mean."""
    if entry.get("channel") and not entry.get("slack_conn_id"):
        return [
            f"Slack ties an app's webhook to one channel, so its alerts will not reach {entry['channel']}; "
            'name that channel\'s own webhook, as in "slack_conn_id": "slack_acme"'
        ]
    return []


def load_task(name: str, entry: Entry) -> Load:
    """Make one feed's load and, if the feed has a `wait_for`, the sensor that comes before it. A mistake raises."""
    if fault := fault_in_schedule(entry):
        raise Refusal(fault)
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
    load: BookshopLoadOperator | BookshopMirrorOperator = operator(task_id=f"load_{name}", **arguments)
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


def tables_of(entry: Entry, dag: DAG) -> list[str]:
    """The tables that a feed writes, without adding its tasks to the DAG. A wrong entry may tell of none."""
    if mirror := mirror_of(entry):
        return mirrored_tables(mirror)
    with suppress(*_MISTAKES):
        target = resolve_table(entry.get("table", ""), folders := sql_folders(dag))
        options = Options.given_in({name: entry[name] for name in ("children", "history") if name in entry})
        return written_tables(target, options, folders) if target else []
    return []


def mirror_of(entry: Entry) -> Mirror | None:
    """What a feed mirrors, or None if it is no mirror or its entry is too wrong to tell."""
    with suppress(*_MISTAKES):
        return Mirror.given_in(entry) if "schema" in entry else None
    return None


def create_tables(entry: Entry) -> None:
    """Make those of a feed's tables that are missing, for a reader that may come before its first load."""
    hook = BookshopWarehouseHook(entry.get("warehouse_conn_id", WAREHOUSE_CONN_ID))
    if "schema" in entry:
        hook.create_mirrored_tables(Mirror.given_in(entry), source_database(entry["conn_id"]))
    else:
        hook.create_missing_tables(entry["table"], Options.given_in(entry))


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
