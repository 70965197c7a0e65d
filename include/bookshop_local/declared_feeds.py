"""The feeds that `dags/bookshop_feeds.py` declares, as tasks that can run outside Airflow."""

from __future__ import annotations

import os
import runpy
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from bookshop_local.connections import with_airflow
from bookshop_local.errors import CommandError
from bookshop_local.project import Project

if TYPE_CHECKING:
    from bookshop_feed_tasks import Load

Feed = tuple[str, Mapping[str, Any]]
_FEEDS_FILE = "dags/bookshop_feeds.py"


class UnfilledTemplate(CommandError):
    """A template asks for something that only a deployment has."""


@contextmanager
def in_project(project: Project) -> Iterator[None]:
    """A context in which Airflow can be used, and finds the project's modules and tables as it does when deployed."""
    os.environ["AIRFLOW__CORE__DAGS_FOLDER"] = str(project.root / "dags")
    sys.path += [str(project.root / "dags"), str(project.root)]
    with with_airflow():
        yield


def declared_feeds(project: Project, names: list[str]) -> list[Feed]:
    """The declared feeds that have these names or, with no names, all of them."""
    from bookshop_feed_tasks import clashes

    try:
        module = runpy.run_path(str(project.root / _FEEDS_FILE))
    except Exception as error:  # It is the user's own Python, and may raise anything.
        lines = [each.lineno for each in traceback.extract_tb(error.__traceback__) if _FEEDS_FILE in each.filename]
        where = f"{_FEEDS_FILE}, line {lines[-1]}" if lines else _FEEDS_FILE
        raise CommandError(f"{where}: {type(error).__name__}: {error}; correct the file") from None
    lists = [module.get("NIGHTLY", {}), module.get("HOURLY", {})]
    if faults := clashes(*lists):
        raise CommandError("\n".join(faults))
    feeds = [feed for each in lists for feed in each.items()]
    if unknown := set(names) - {name for name, _ in feeds}:
        raise CommandError(f"There is no feed {min(unknown)}. There are: {', '.join(name for name, _ in feeds)}")
    return [feed for feed in feeds if feed[0] in names or not names]


def rendered_task(feed: Feed, *, only_table: bool = False) -> Load:
    """The feed's load, with its templates filled in as for a run that starts now.

    :param only_table: fill in only the table's template, since the others may ask for variables that only a
        deployment has
    """
    from airflow.sdk import DAG, macros
    from jinja2 import TemplateError, TemplateSyntaxError

    from bookshop_feed_tasks import load_task
    from bookshop_plugins import macros as own_macros

    name, entry = feed
    now = datetime.now(UTC)
    context: Any = {
        "dag_run": SimpleNamespace(run_after=now, logical_date=now, conf={}),
        "logical_date": now,
        "ds": f"{now:%Y-%m-%d}",
        "ds_nodash": f"{now:%Y%m%d}",
        "macros": SimpleNamespace(**vars(macros), bookshop=own_macros),
        "params": entry.get("params", {}),
        "var": SimpleNamespace(value=_Variables()),
    }
    if only_table:
        entry = {option: value for option, value in entry.items() if option not in ("since", "until")}
    try:
        with DAG("outside_airflow") as dag:
            load = load_task(name, entry)
        dag.validate()
        for field in (each for each in load.template_fields if each == "table" or not only_table):
            setattr(load, field, load.render_template(getattr(load, field), context))
    except TemplateSyntaxError as error:
        raise CommandError(f"A template is not valid: {error}; correct it") from None
    except TemplateError as error:
        raise UnfilledTemplate(f"A template cannot be filled in outside Airflow: {error}") from None
    except UnfilledTemplate:
        raise
    except Exception as error:  # Airflow has many kinds of error for an argument that it does not take.
        raise CommandError(str(error)) from None
    return load


class _Variables:
    """What `var.value` is in a template."""

    def get(self, name: str, default: Any = ...) -> Any:
        from airflow.sdk import Variable

        if (value := Variable.get(name, None)) is not None:
            return value
        if default is not ...:
            return default
        raise UnfilledTemplate(f"A template needs the Variable {name}. Set AIRFLOW_VAR_{name.upper()}.")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # Jinja probes a value for methods such as `__html__`.
            raise AttributeError(name)
        return self.get(name)
