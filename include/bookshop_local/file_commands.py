"""`bookshop load`, `describe` and `rejects`."""

from __future__ import annotations

import json
import sys
from argparse import Namespace
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path

from bookshop_ingest import (
    Destination,
    Feed,
    LoadError,
    LocalFiles,
    Options,
    Range,
    Receipt,
    Selection,
    TooManyRejects,
    describe,
    describe_selection,
    load_file,
    open_run,
    parse_moment,
    resolve_table,
    source_name,
)
from bookshop_ingest.inspection import rejects_csv, translated_errors
from bookshop_local.connections import open_client, open_database, open_warehouse, read_pgp_keys, refuse_stand_in_source
from bookshop_local.errors import CommandError
from bookshop_local.load_feed import PartlyLoaded, load_feed
from bookshop_local.option_flags import options_of, with_flag_hints
from bookshop_local.project import PROGRAM, WAREHOUSE_CONN_ID, Project


def load(project: Project, arguments: Namespace) -> None:
    if arguments.feed and arguments.endpoint:
        raise CommandError("A feed has its own source; leave out --feed or --endpoint")
    if not (arguments.feed or (arguments.table and (arguments.file or arguments.endpoint))):
        raise CommandError("Say what to load: --feed NAME, or --table with a FILE or an --endpoint")
    if arguments.feed:
        try:
            receipt = load_feed(project, arguments)
        except PartlyLoaded as error:
            _print_receipt(error.receipt, arguments)
            raise
    else:
        receipt = _load_by_flags(project, arguments)
    _print_receipt(receipt, arguments)


def _load_by_flags(project: Project, arguments: Namespace) -> Receipt:
    if arguments.endpoint:
        refuse_stand_in_source(project, arguments.api_conn, arguments.conn)
    folders = [Path.cwd(), project.root / "dags/sql"]
    options, target = _options(project, arguments), resolve_table(arguments.table, folders)
    with open_warehouse(project, arguments.conn) as warehouse:
        try:
            destination = Destination(warehouse, target, options, is_dry_run=arguments.dry_run, folders=folders)
            if arguments.endpoint:
                return _load_endpoint(project, arguments, destination)
            return load_file(destination, "", LocalFiles(), str(arguments.file), pattern=arguments.pattern)
        except LoadError as error:
            message = with_flag_hints(str(error))
            if arguments.dry_run:
                message = f"Would be refused: {message}"
            elif isinstance(error, TooManyRejects) and error.load_id:
                message += f"\nFor all the rejects seen, run: {_rejects_command(arguments, error.load_id)}"
            raise CommandError(message) from None


def _print_receipt(receipt: Receipt, arguments: Namespace) -> None:
    if arguments.json:
        print(
            json.dumps(receipt.as_dict() | ({"load_ids": [], "dry_run": True} if arguments.dry_run else {}), indent=2)
        )
        return
    print(receipt)
    if arguments.dry_run:
        print("This was a dry run: nothing was written.")
        return
    if receipt.load_ids:
        print(f"This was load {', '.join(map(str, receipt.load_ids))}.")
    if receipt.rejected:
        print(f"For the rejects, run: {_rejects_command(arguments, receipt.load_ids[0])}")


def _options(project: Project, arguments: Namespace) -> Options:
    options = Options.of(arguments, options_of(arguments.command))
    return replace(options, pgp_keys=read_pgp_keys(project, arguments.pgp_conn_id))


def _load_endpoint(project: Project, arguments: Namespace, destination: Destination) -> Receipt:
    from bookshop_ingest import ApiFeed

    feed = Feed(arguments.api_conn, source_name(arguments.api_conn, arguments.endpoint))
    with open_client(project, arguments, lambda: destination.warehouse) as client:
        # An OAuth token is saved in the ledger, and a dry run's transaction may hold the ledger's lock. So the first
        # token is fetched before that transaction begins.
        client.auth.headers()
        asked = Range(parse_moment(arguments.since, "--since"), start=parse_moment(arguments.start, "--start"))
        with open_run(destination, feed, asked=asked) as run:
            ApiFeed(run, client, arguments.endpoint).load()
    return run.report.receipt


def describe_source(project: Project, arguments: Namespace) -> None:
    options = _options(project, arguments)
    try:
        if arguments.source or arguments.query:
            with open_database(project, arguments.source_conn) as database:
                selection = Selection(arguments.source, arguments.query)
                print(describe_selection(database, arguments.source_conn, selection, arguments.table))
            return
        if not arguments.endpoint:
            file = LocalFiles().file(str(arguments.file))
            print(describe(file, options, arguments.table, arguments.pattern, pgp_conn_id=arguments.pgp_conn_id))
            return
        from bookshop_ingest import describe_endpoint

        with ExitStack() as started:
            warehouse = cache(lambda: started.enter_context(open_warehouse(project, arguments.conn)))
            with open_client(project, arguments, warehouse) as client:
                print(describe_endpoint(client, arguments.endpoint, options, arguments.table))
    except LoadError as error:
        raise CommandError(with_flag_hints(str(error))) from None


def rejects(project: Project, arguments: Namespace) -> None:
    with (
        open_warehouse(project, arguments.conn) as warehouse,
        warehouse.connect() as connection,
        translated_errors("The ledger"),
    ):
        blocks = rejects_csv(connection, arguments.load_id)
        header = next(blocks)  # This raises for a load that does not exist, before any file is made.
        path = arguments.output or Path(f"rejects-{arguments.load_id}.csv")
        is_piped = str(path) == "-"
        with open(sys.stdout.fileno() if is_piped else path, "wb", closefd=not is_piped) as output:
            output.write(header)
            output.writelines(blocks)
    if not is_piped:
        print(f"Wrote {path}")


def _rejects_command(arguments: Namespace, load_id: int | None) -> str:
    conn = f" --conn {arguments.conn}" if arguments.conn != WAREHOUSE_CONN_ID else ""
    return f"{PROGRAM} rejects {load_id}{conn}"
