"""`bookshop load --feed`, which runs a feed as `dags/bookshop_feeds.py` declares it."""

from __future__ import annotations

import os
from argparse import Namespace
from typing import Any

from bookshop_ingest import Receipt
from bookshop_local.connections import feed_connections
from bookshop_local.declared_feeds import declared_feeds, in_project, rendered_task
from bookshop_local.errors import CommandError
from bookshop_local.option_flags import options_of
from bookshop_local.project import WAREHOUSE_CONN_ID, Project


class PartlyLoaded(CommandError):
    """A run has failed, though some of its files or tables have loaded."""

    def __init__(self, message: str, receipt: Receipt) -> None:
        super().__init__(message)
        self.receipt = receipt


def load_feed(project: Project, arguments: Namespace) -> Receipt:
    """Run a declared feed's load now. The command's flags win over the feed's own options."""
    os.environ.update(project.personal_settings())  # A template may need a Variable from there.
    with in_project(project):
        from airflow.sdk.exceptions import AirflowException

        (name, entry), *namesakes = declared_feeds(project, [arguments.feed])
        if namesakes:
            raise CommandError(f"NIGHTLY and HOURLY both have a feed {name}; rename one")
        if arguments.file and "prefix" not in entry:
            raise CommandError(f"The feed {name} reads no files; leave out {arguments.file}")
        load: Any = rendered_task((name, {**entry, **_options_from_flags(arguments)}))
        local_file = {"file": arguments.file} if arguments.file else {}
        try:
            with feed_connections(project, load.warehouse_conn_id, None if arguments.file else load.conn_id):
                receipt: Receipt = load.load_now(dry_run=arguments.dry_run, **local_file)
        except AirflowException as error:
            message = f"Would be refused: {error}" if arguments.dry_run else str(error)
            if load.receipt_so_far:
                raise PartlyLoaded(message, load.receipt_so_far) from None
            raise CommandError(message) from None
    return receipt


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
