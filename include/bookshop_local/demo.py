"""`bookshop demo` and `bookshop up`."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

import psycopg
from psycopg import sql
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from bookshop_ingest import COUNTS
from bookshop_local import banner
from bookshop_local import stack as local
from bookshop_local.airflow_cluster import AirflowCluster
from bookshop_local.errors import CommandError
from bookshop_local.ports import POSTGRES_PORT
from bookshop_local.project import PROGRAM, WAREHOUSE_CONN_ID, Project

DAG_ID = "bookshop_daily"
console = Console(highlight=False, markup=False)


@contextmanager
def _step(label: str) -> Iterator[Callable[[str], None]]:
    """Show a spinner during a step, and its duration after. It yields a function that sets the spinner's detail."""
    started = time.monotonic()
    if not console.is_terminal:
        console.print(f"… {label}")
    with console.status(label) as status:
        yield lambda detail: status.update(Text(f"{label}: {detail}"))
    console.print(f"✓ {label} ({time.monotonic() - started:.0f} s)")


def demo(project: Project) -> None:
    # Schedules are switched off, so that the only run is the one that the demo triggers.
    environment = project.environment(personal=False) | {"AIRFLOW__SCHEDULER__USE_JOB_SCHEDULE": "False"}
    with (
        local.throwaway(project) as stack,
        AirflowCluster(project, stack.folder / "airflow", stack.postgres, environment) as airflow,
    ):
        _start(airflow, stack)
        with _step(f"Running {DAG_ID}") as report:
            _follow(airflow, airflow.trigger(DAG_ID), report)
        with psycopg.connect(**stack.warehouse) as warehouse:
            totals = ", ".join(f"sum({name})::bigint" for name in COUNTS)
            receipts = f"select table_name, count(*), {totals} from bookshop_meta.loads group by 1 order by 1"
            _print_table("Receipts", ["table", "loads", *COUNTS], warehouse.execute(receipts.encode()))
            _print_marts(warehouse)
        console.print(f"\nThe lineage stand-in has received {len(stack.standins.catchers.lineage)} events.")
        console.print(f"To look around in Airflow's UI, run: {PROGRAM} up")


def up(project: Project) -> None:
    with local.running(project, project.state, preferred_port=POSTGRES_PORT) as stack:
        environment = project.environment(personal=True)
        with AirflowCluster(project, stack.folder / "airflow", stack.postgres, environment, 8080) as airflow:
            _start(airflow, stack)
            stored = airflow.http.get(f"connections/{WAREHOUSE_CONN_ID}").json()
            for line in (
                f"\nAirflow    {airflow.url}  (user admin, password {airflow.password})",
                *banner.addresses(stack, project.personal_settings(), stored),
                f"State      {stack.folder}",
                "\nCtrl-C stops everything.",
            ):
                console.print(line, soft_wrap=True)
            airflow.wait_until(lambda: False, "Ctrl-C", seconds=float("inf"))


def _start(airflow: AirflowCluster, stack: local.Stack) -> None:
    console.print("✓ PostgreSQL and the stand-ins are up")
    with _step("Preparing Airflow's database"):
        airflow.prepare(stack.settings)
    with _step("Starting Airflow"):
        airflow.start()
        airflow.wait_for_dag(DAG_ID)


def _follow(airflow: AirflowCluster, run: str, report: Callable[[str], None]) -> None:
    """Print each task as it succeeds, until the run ends. The first failure stops the demo."""
    done: set[str] = set()

    def has_ended() -> str | None:
        outcome, tasks = airflow.outcome(run), airflow.tasks(run)
        for task in tasks:
            if task["state"] in ("failed", "up_for_retry"):
                raise CommandError(f"{task['task_id']} failed. Its log ends:\n{_log_ending(airflow, run, task)}")
            if task["state"] == "success" and task["task_id"] not in done:
                done.add(task["task_id"])
                console.print(f"    {len(done):2}/{len(tasks)} {task['task_id']}", style="dim")
        report(", ".join(task["task_id"] for task in tasks if task["state"] == "running") or "waiting")
        return outcome

    if airflow.wait_until(has_ended, f"{DAG_ID} to end", seconds=900, interval=1) != "success":
        raise CommandError(f"{DAG_ID} failed. To see why, run: {PROGRAM} up")


def _log_ending(airflow: AirflowCluster, run: str, task: dict[str, Any]) -> str:
    log = airflow.call("GET", f"{run}/taskInstances/{quote(task['task_id'])}/logs/{task['try_number']}")["content"]
    errors = [error["exc_value"] for line in log for error in line.get("error_detail", ())]
    return "\n".join([*(line["event"] for line in log[-25:]), *errors])


def _print_marts(warehouse: psycopg.Connection[Any]) -> None:
    """Print the first rows of the first mart, and the names of the others."""
    query = "select table_name::text from information_schema.tables where table_schema = 'marts' order by 1"
    if not (names := [name for (name,) in warehouse.execute(query)]):
        return
    rows = warehouse.execute(sql.SQL("select * from marts.{} order by 1 limit 8").format(sql.Identifier(names[0])))
    _print_table(f"marts.{names[0]}", [column.name for column in rows.description or ()], rows)
    if names[1:]:
        console.print(f"Also built: {', '.join(f'marts.{name}' for name in names[1:])}")


def _print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    rows = list(rows)
    table = Table(title=title, title_justify="left", title_style="bold", box=box.SIMPLE_HEAD, pad_edge=False)
    for name, value in zip(header, rows[0] if rows else header, strict=True):
        table.add_column(name, justify="right" if isinstance(value, int) else "left", no_wrap=True)
    for row in rows:
        table.add_row(*(f"{value:,}" if isinstance(value, int) else str(value) for value in row))
    # Rich cuts cells to fit the console, so a narrow terminal is treated as a wide one.
    Console(width=max(console.width, 110), highlight=False, markup=False).print("", table)
