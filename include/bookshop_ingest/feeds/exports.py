"""Feeds from an export job: claiming one, waiting for it, and loading its result."""

from __future__ import annotations

import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

from bookshop_ingest.cells.batches import LIVE_RECORDS, Batch, FormatRules, ReadContext, Source
from bookshop_ingest.cells.records import to_records
from bookshop_ingest.common.errors import EmptyFile, LoadError, Outage, Refusal, room_on_disk
from bookshop_ingest.common.options import Options
from bookshop_ingest.common.span import Span
from bookshop_ingest.feeds.api import ApiFeed, record_rules
from bookshop_ingest.feeds.versioned import finish, load_read, within
from bookshop_ingest.load.loader import failure_recorded
from bookshop_ingest.load.reading import Reader
from bookshop_ingest.load.watermarks import FilterDoubted
from bookshop_ingest.sources.api import exports
from bookshop_ingest.sources.api.client import Client
from bookshop_ingest.sources.api.exports import Ticket
from bookshop_ingest.sources.files.name_values import NameValues
from bookshop_ingest.sources.files.parts import FileParts
from bookshop_ingest.sources.files.shelf import Shelf, Shelved
from bookshop_ingest.sources.files.unpacking import whole_file


@dataclass(frozen=True)
class ExportOrder:
    """What a task needs, besides its feed, to start an export job.

    :param conn_id: is stored with `api` and `warehouse_conn_id`, so that another process can cancel the job
    :param round: changes when the task is cleared, which starts a new job, but not on a retry, which resumes the old
    """

    timeout: timedelta
    conn_id: str
    api: dict[str, Any]
    warehouse_conn_id: str
    round: int | None


@dataclass
class ExportFeed:
    """Claims, waits for and loads one task's job. A failed wait is recorded in the ledger, and cancels the job."""

    feed: ApiFeed
    job_id: str | None = None

    def __post_init__(self) -> None:
        self.run, self.client = self.feed.run, self.feed.client

    def claim(self, order: ExportOrder, stored: Ticket | None, save: Callable[[Ticket], None]) -> Ticket:
        """Return the ticket of an earlier try's job if that is still of use, and otherwise start a new job."""
        with failure_recorded(self.run, Reader(self.run, self.run.source)):
            span, asked = self.feed.plan(), self.feed.asked
            # The request says whether everything is wanted, so that a job which exports only the changes since a
            # watermark is not reused after the table has lost that watermark.
            request = [
                self.run.source,
                asked.since,
                asked.until,
                order.round,
                span.is_full_read if span.is_routine else not span.since,
            ]
            wanted = Ticket(
                request=str(request),
                key=str(uuid.uuid4()),
                span=span,
                deadline=time.time() + order.timeout.total_seconds(),
                conn_id=order.conn_id,
                api=order.api,
                endpoint=self.feed.path.partition("?")[0],
                warehouse_conn_id=order.warehouse_conn_id,
            )
            ticket = exports.claim(self.client, self.feed.path, wanted, stored, save)
        self.job_id = ticket.job_id
        return ticket

    def wait(self, ticket: Ticket, poll_seconds: float) -> None:
        with self._waiting(), self.run.disconnected():
            exports.wait_for_job(self.client, str(self.job_id), poll_interval=poll_seconds, deadline=ticket.deadline)

    def resume(self, event: dict[str, Any], ticket: Ticket | None) -> Span:
        """Raise unless the trigger's event says that the job is ready, and return the span that the job covers."""
        self.job_id, reason = event["job_id"], event.get("reason", "")
        with self._waiting():
            if event["status"] == exports.REFUSED:
                raise Refusal(reason)
            exports.Job(event["job_id"], exports.JobStatus(event["status"]), reason).raise_unless_ready()
        # Only the ticket knows when the job began, and so how far the watermark may move.
        return ticket.span if ticket else replace(self.feed.plan(), is_routine=False)

    def load(self, span: Span) -> None:
        run, api = self.run, self.client.api
        reader = Reader(run, run.source, started_at=span.started)
        rules = record_rules(api.settings)
        with failure_recorded(run, reader), ExitStack() as downloaded:
            with run.disconnected():
                result = _downloaded_result(
                    self.client, str(self.job_id), run.source, reader.context, run.options, rules
                )
                source = downloaded.enter_context(result)
            reader.context.note(f"Export {self.job_id}")
            try:
                with self.feed.reading(span) as read:
                    load_read(run, reader, within(source, span), read)
            except FilterDoubted:
                raise Outage(
                    f"The export of {run.source} lacks the last read's newest records, so its filter is not trusted; "
                    "try again, which exports everything"
                ) from None
        finish(self.feed.run)

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        try:
            with failure_recorded(self.run, Reader(self.run, self.run.source)):
                yield
        except LoadError:
            exports.abandon_job(self.client.api, self.job_id)
            raise


def fetch_export(client: Client, job_id: str) -> list[dict[str, Any]]:
    """Read every record of an export into a list."""
    records, context = [], ReadContext(may_unwrap=False)
    with _downloaded_result(client, job_id, f"Export {job_id}", context, Options(), LIVE_RECORDS) as source:
        for batch in source.read(context):
            if batch.broken:
                raise Refusal(f"{source.name}, {source.row_name(batch.broken[0].row)} {batch.broken[0].reason}")
            records += to_records(batch)
    return records


@contextmanager
def _downloaded_result(
    client: Client, job_id: str, name: str, context: ReadContext, options: Options, rules: FormatRules
) -> Iterator[Source]:
    """Download a job's result as a source. CSV and the like are read as files are, and JSON as the API's pages are."""
    with tempfile.TemporaryFile() as file, closing(Shelf()) as shelf:
        with room_on_disk(name):
            exports.download(client, job_id, file)
            file.flush()
        parts = FileParts(whole_file(name, Shelved(file, 0, file.tell(), str), shelf), NameValues(), context, options)

        def read(context: ReadContext) -> Iterator[Batch]:
            try:
                for batch in parts.read(context):
                    own = replace(batch.rules, time_unit=rules.time_unit)
                    yield replace(batch, rules=own if batch.rules.has_header else rules)
            except EmptyFile:
                return  # Nothing has changed since the last export.

        yield Source(name, read, parts.names)
