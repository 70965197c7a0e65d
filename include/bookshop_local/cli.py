"""The `bookshop` command. In a project, `./dev` installs it and hands over to it."""

from __future__ import annotations

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from bookshop_ingest import LoadError
from bookshop_local import packages
from bookshop_local.errors import CommandError
from bookshop_local.option_flags import add_flags, json_object
from bookshop_local.project import API_CONN_ID, ERP_CONN_ID, PROGRAM, WAREHOUSE_CONN_ID, Project
from bookshop_marts import graph

# The tests that need Airflow spend much of their time waiting, so three workers keep two cores busy.
_ON_TWO_CORES = ("--numprocesses=3", "--dist=loadgroup")


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    arguments, rest = parser.parse_known_args(argv)
    if rest and arguments.command not in ("test", "bench", "dbt"):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A terminal that lacks a character is no reason to fail.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)  # Each signal then stops our processes, as Ctrl-C does.
    try:
        _run(arguments, rest)
    except (CommandError, LoadError, OSError, graph.BrokenProject) as error:
        sys.stdout.flush()  # In a log that has both streams, the error should come last.
        print(error, file=sys.stderr)
        return 1
    except ModuleNotFoundError as error:
        remedy = "Use a project's ./dev, or install Bookshop's Git URL or wheel with the extra [local]."
        print(f"This command needs {error.name}. {remedy}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("\nStopped.", file=sys.stderr)
        return 0 if arguments.command == "up" else 130
    return 0


def _run(arguments: argparse.Namespace, rest: list[str]) -> None:
    # Each command imports only what it needs, so that the quick ones start quickly.
    project = Project.find()
    if arguments.command in ("setup", "test", "bench", "demo", "up") and project.is_editable and project.dbt.is_dir():
        graph.refresh(project.dbt)
    if arguments.command == "init":
        from bookshop_local.init_command import init

        init(arguments.folder)
    elif arguments.command == "setup":
        print(f"Ready, with PostgreSQL from {packages.postgres_bin()}")
    elif arguments.command == "test":
        _test(project, rest)
    elif arguments.command == "bench":
        if not (project.is_sample and project.is_editable):
            raise CommandError("`bench` needs a checkout of Bookshop itself. Run ./dev bench there.")
        packages.postgres_bin()
        _become(project, "tests.benchmarks", *rest)
    elif arguments.command in ("demo", "up"):
        from bookshop_local import demo

        {"demo": demo.demo, "up": demo.up}[arguments.command](project)
    elif arguments.command == "check":
        from bookshop_local.check.command import check

        check(project, arguments)
    elif arguments.command == "dbt":
        from bookshop_local.dbt_command import dbt

        dbt(project, arguments.conn, rest)
    elif arguments.command == "status":
        from bookshop_local.status_command import status

        status(project, arguments)
    elif arguments.command in ("undo", "accept", "erase"):
        from bookshop_local import repair_commands

        getattr(repair_commands, arguments.command)(project, arguments)
    else:
        from bookshop_local import file_commands as files

        commands = {"load": files.load, "describe": files.describe_source, "rejects": files.rejects}
        commands[arguments.command](project, arguments)


def _test(project: Project, arguments: list[str]) -> None:
    if not project.is_editable:
        raise CommandError(f"`test` needs a project. Run ./dev test in one, or make one with `{PROGRAM} init FOLDER`.")
    if project.is_sample:
        packages.postgres_bin()
        arguments = arguments or list(_ON_TWO_CORES)
    _become(project, "pytest", *arguments)


def _become(project: Project, module: str, *arguments: str) -> None:
    """Run a module in place of this process, in the project's folder and with none of the user's connections."""
    environment = project.environment(personal=False) | {
        "AIRFLOW_HOME": str(project.home / ".bookshop/tests"),
        "AIRFLOW__CORE__DAGS_FOLDER": str(project.root / "dags"),
        "AIRFLOW__CORE__PLUGINS_FOLDER": str(project.root / "plugins"),
    }
    # Tests start hundreds of processes, and each would compile Bookshop anew if none could keep its bytecode.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    os.chdir(project.root)
    os.execve(sys.executable, [sys.executable, "-m", module, *arguments], environment)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=PROGRAM, description="Run Bookshop on this machine.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    init = commands.add_parser("init", help="write a small Astro project of your own, which uses this Bookshop")
    init.add_argument("folder", type=Path, metavar="FOLDER", help="a new or an empty folder")
    commands.add_parser("demo", help="run bookshop_daily once against the stand-ins, and show the result")
    commands.add_parser("up", help="run the stack with Airflow's UI, until Ctrl-C")
    load = commands.add_parser("load", help="run a feed, or load one local file or an endpoint into a table")
    load.add_argument("--feed", metavar="NAME", help="take a declared feed's options and, with no FILE, its source")
    check = commands.add_parser("check", help="load each feed's example and build the models; exits 1 on a fault")
    check.add_argument("--against", metavar="REF", help="also try each table file as a change from this Git commit's")
    check.add_argument("feeds", nargs="*", metavar="FEED", help="check only these feeds, and no models")
    dbt = commands.add_parser(
        "dbt", help="run dbt, in schemas of your own; other arguments go to it", add_help=False, allow_abbrev=False
    )
    describe = commands.add_parser(
        "describe", help="print a first CREATE TABLE for a file, an endpoint or a database's table"
    )
    rejects = commands.add_parser("rejects", help="write a load's rejected rows as CSV")
    status = commands.add_parser("status", help="show how each feed stands; exits 1 if one needs attention")
    status.add_argument("--json", action="store_true", help="print a list with an object for each feed")
    undo = commands.add_parser("undo", help="take back one load")
    erase = commands.add_parser("erase", help="erase a person, or the rows that have one value, for good")
    erase.add_argument("--person", metavar="VALUE", help="blank every row in which a personal= field holds this")
    erase.add_argument("table", nargs="?", metavar="TABLE")
    erase.add_argument("match", nargs="?", metavar="COLUMN=VALUE")
    accept = commands.add_parser(
        "accept", help="answer a refusal: let a delivery past, set it aside, or explain a change"
    )
    commands.add_parser("test", help="run the tests; other arguments go to pytest", add_help=False)
    commands.add_parser("bench", help="run the benchmarks, beside the peers", add_help=False)
    commands.add_parser("setup", help="install what is missing, and update include/dbt/graph.json")

    for command in (load, describe):
        source = command.add_mutually_exclusive_group(required=command is describe)
        source.add_argument("file", type=Path, nargs="?", metavar="FILE")
        source.add_argument("--endpoint", help="an API's endpoint, such as orders, in place of a file")
        if command is describe:
            source.add_argument("--source", help="a database's table, such as shop.stores, in place of a file")
            source.add_argument("--query", help="a select on a database, in place of a file")
            command.add_argument(
                "--source-conn",
                default=ERP_CONN_ID,
                help="that database's connection in .env.local (default: the stand-in)",
            )
        command.add_argument("--api", type=json_object, default={}, metavar="JSON", help="settings for the endpoint")
        command.add_argument(
            "--api-conn", default=API_CONN_ID, help="an API connection in .env.local (default: %(default)s)"
        )
        command.add_argument(
            "--pattern", default="*", help="takes values from the file's name, as in sales_{month}.csv"
        )
        command.add_argument("--pgp-conn-id", help="a connection in .env.local with the keys for an encrypted file")
    describe.add_argument("--table", help="a name such as raw.orders")
    load.add_argument("--table", help="a name such as raw.orders, or a .sql file")
    load.add_argument("--since", help="where to start reading an endpoint (default: its watermark)")
    load.add_argument("--start", help="where a full read of an endpoint begins (default: at its beginning)")
    load.add_argument("--dry-run", action="store_true", help="report what would happen, and write nothing")
    load.add_argument("--json", action="store_true", help="print the receipt as JSON")
    add_flags(load, "load")
    add_flags(describe, "describe")
    for command in (rejects, undo, accept):
        command.add_argument("load_id", type=int, metavar="LOAD_ID")
    for command in (undo, erase):
        command.add_argument("--yes", action="store_true", help="do not ask first")
    answer = accept.add_mutually_exclusive_group()
    answer.add_argument("--skip", action="store_true", help="set the file aside, or give up the load's rejects")
    answer.add_argument("--restored", action="store_true", help="the table was restored: load again what is missing")
    rejects.add_argument("--output", "-o", type=Path, help="the file to write, or - (default: rejects-LOAD_ID.csv)")
    for command in (load, describe, rejects, status, undo, accept, erase, dbt):
        command.add_argument(
            "--conn", default=WAREHOUSE_CONN_ID, help="a warehouse connection in .env.local (default: %(default)s)"
        )
    return parser
