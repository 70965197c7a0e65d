"""`bookshop check` and `load --feed`, which take feeds as `dags/bookshop_feeds.py` declares them."""

from __future__ import annotations

import os
import runpy
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from bookshop_ingest import LoadError, Receipt, Warehouse, is_file_name, prepare_table, resolve_table
from bookshop_local.connections import feed_connections, with_airflow
from bookshop_local.errors import CommandError
from bookshop_local.option_flags import options_of
from bookshop_local.postgres import Postgres
from bookshop_local.project import WAREHOUSE_CONN_ID, Project

if TYPE_CHECKING:
    from bookshop_feed_tasks import Load

Feed = tuple[str, Mapping[str, Any]]


def check(project: Project, arguments: Namespace) -> None:
    """Test each feed's options against its table file, in a throwaway PostgreSQL."""
    with _in_project(project), tempfile.TemporaryDirectory(prefix="bookshop-") as folder:
        feeds = _declared_feeds(project, arguments.feeds)
        with Postgres(Path(folder, "postgres")) as postgres:
            warehouse = Warehouse(postgres.superuser)
            _create_tables(warehouse, project.root / "dags/sql")
            faults = [fault for feed in feeds if (fault := _fault_in(feed, warehouse))]
    if faults:
        raise CommandError("\n".join([*faults, f"Feeds that are not right: {len(faults)} of {len(feeds)}"]))
    print(f"Feeds checked: {len(feeds)}. All are right.")


def load_feed(project: Project, arguments: Namespace) -> Receipt:
    """Run a declared feed's load now. The command's flags win over the feed's own options."""
    with _in_project(project):
        from airflow.sdk.exceptions import AirflowException

        (name, entry), *namesakes = _declared_feeds(project, [arguments.feed])
        if namesakes:
            raise CommandError(f"NIGHTLY and HOURLY both have a feed {name}; rename one")
        if arguments.file and "prefix" not in entry:
            raise CommandError(f"The feed {name} reads no files; leave out {arguments.file}")
        try:
            load: Any = _rendered_task((name, {**entry, **_options_from_flags(arguments)}))
            local_file = {"file": arguments.file} if arguments.file else {}
            with feed_connections(project, load.warehouse_conn_id, None if arguments.file else load.conn_id):
                receipt: Receipt = load.load_now(dry_run=arguments.dry_run, **local_file)
        except AirflowException as error:
            raise CommandError(f"Would be refused: {error}" if arguments.dry_run else str(error)) from None
    return receipt


@contextmanager
def _in_project(project: Project) -> Iterator[None]:
    """A context in which Airflow can be used, and finds the project's DAG folder as it does when deployed."""
    os.environ["AIRFLOW__CORE__DAGS_FOLDER"] = str(project.root / "dags")
    sys.path.append(str(project.root / "dags"))
    with with_airflow():
        yield


def _declared_feeds(project: Project, names: list[str]) -> list[Feed]:
    """The declared feeds that have these names or, with no names, all of them."""
    from bookshop_feed_tasks import own_schedules

    module = runpy.run_path(str(project.root / "dags/bookshop_feeds.py"))
    lists = [module.get("NIGHTLY", {}), module.get("HOURLY", {})]
    try:
        own_schedules(*lists)
    except ValueError as error:
        raise CommandError(str(error)) from None
    feeds = [feed for each in lists for feed in each.items()]
    if unknown := set(names) - {name for name, _ in feeds}:
        raise CommandError(f"There is no feed {min(unknown)}. There are: {', '.join(name for name, _ in feeds)}")
    return [feed for feed in feeds if feed[0] in names or not names]


def _create_tables(warehouse: Warehouse, folder: Path) -> None:
    """Create the table of each .sql file in the folder.

    One file may refer to another's table, so those that fail are tried again for as long as that helps.
    """
    waiting, before = sorted(file.name for file in folder.glob("*.sql")), None
    with warehouse.connect() as connection:
        while waiting != before:
            before = list(waiting)
            for name in before:
                with suppress(LoadError):  # The check of the file's feed will say what is wrong.
                    prepare_table(connection, resolve_table(name, [folder]))
                    waiting.remove(name)


def _fault_in(feed: Feed, warehouse: Warehouse) -> str | None:
    name, entry = feed
    try:
        load: Any = _rendered_task(feed, only_table=True)
        if "schema" in entry:
            print(f"{name}: a mirror's tables are its source's, so its options were checked without them")
            return None
        if entry.keys() & {"source", "query"} and entry.get("snapshot") is None:
            print(
                f'{name}: a run will ask when the source first loses rows; add "snapshot": True, or False to keep them'
            )
        if is_file_name(entry["table"]):
            load.check(warehouse)
        else:
            print(f"{name}: no file makes {entry['table']}, so its options were checked without it")
    except (LoadError, CommandError) as error:
        return f"{name}: {error}"
    return None


def _rendered_task(feed: Feed, *, only_table: bool = False) -> Load:
    """The feed's load, with its templates filled in as for a run that starts now.

    :param only_table: fill in only the table's template, since the others may ask for variables that only a
        deployment has
    """
    from airflow.sdk import DAG, Variable, macros
    from jinja2 import TemplateError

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
        "var": SimpleNamespace(value=_Variables(Variable.get)),
    }
    if only_table:
        entry = {option: value for option, value in entry.items() if option not in ("since", "until")}
    try:
        with DAG("outside_airflow", schedule=entry.get("schedule")) as dag:
            load = load_task(name, entry)
        dag.validate()
        for field in (each for each in load.template_fields if each == "table" or not only_table):
            setattr(load, field, load.render_template(getattr(load, field), context))
    except TemplateError as error:
        raise CommandError(f"A template cannot be filled in outside Airflow: {error}") from None
    except Exception as error:  # Airflow has many kinds of error for an argument that it does not take.
        raise CommandError(str(error)) from None
    return load


class _Variables:
    """What `var.value` is in a template."""

    def __init__(self, get: Any) -> None:
        self.get = get

    def __getattr__(self, name: str) -> Any:
        return self.get(name)


def _options_from_flags(arguments: Namespace) -> dict[str, Any]:
    """The operator's arguments for which a flag was given."""
    names = [*(option.name for option in options_of("load")), "table", "since", "start", "pgp_conn_id"]
    given = {name: getattr(arguments, name) for name in names if getattr(arguments, name) is not None}
    # These three flags have defaults of their own, which must not override the feed's.
    if arguments.api:
        given["api"] = arguments.api
    if arguments.pattern != "*":
        given["pattern"] = arguments.pattern
    if arguments.conn != WAREHOUSE_CONN_ID:
        given["warehouse_conn_id"] = arguments.conn
    return given
