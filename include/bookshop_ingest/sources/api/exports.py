"""Starting, polling, cancelling and downloading an API's export jobs. docs/apis.md gives the protocol."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum
from typing import IO, Any
from urllib.parse import quote

import msgspec

from bookshop_ingest.common.errors import LoadError, Outage, Refusal
from bookshop_ingest.common.span import Span
from bookshop_ingest.sources.api.client import LONGEST_RETRY_AFTER, BaseClient, Client, Reply
from bookshop_ingest.sources.api.failures import DENIED, HttpRefusal, Transient, describe
from bookshop_ingest.sources.api.settings import Api, check_endpoint

log = logging.getLogger(__name__)

# A trigger reports this in place of a status when the API refuses its request for the job's state.
REFUSED = "refused"


class JobStatus(StrEnum):
    PENDING = "pending"
    READY = "ready"
    FAILED = "failed"
    CANCELLED = "cancelled"


@dataclass(frozen=True)
class Job:
    """The state of an export job.

    :param reason: the API's explanation of why the job failed, or of what it is waiting for
    """

    id: str
    status: JobStatus
    reason: str = ""
    download_url: str = ""

    def raise_unless_ready(self, last_problem: str = "") -> None:
        """Raise an `Outage`, so that the task is retried: its next try starts a new job, which may well succeed.

        :param last_problem: why the last poll failed, which is shown if the API gave no reason
        """
        if self.status is JobStatus.READY:
            return
        ending = "was not ready in time" if self.status is JobStatus.PENDING else f"ended as {self.status}"
        # The reason may go in the headline, which alerts show, since it is a status message and not a record's value.
        reason = (self.reason or last_problem or "the API gave no reason").splitlines()[0][:200]
        raise Outage(f"Export {self.id} {ending}: {reason}")


def job_url(api: Api, job_id: str) -> str:
    return api.url(f"exports/{quote(str(job_id), safe='')}")


def start_job(client: Client, endpoint: str, since: datetime | int | None, until: datetime | None, key: str) -> str:
    """Start a job, and return its id.

    :param key: an idempotency key. The same key gives the same job, so a repeated request starts no second one.
    """
    check_endpoint(endpoint)
    body = {"endpoint": endpoint} | {
        name: str(client.api.spell(at)) for name, at in (("since", since), ("until", until)) if at
    }
    reply = client.request("POST", client.api.url("exports"), json=body, headers={"Idempotency-Key": key})
    job_id = _fields(reply).get("id")
    if job_id in (None, ""):
        raise _missing_field_refusal(client, reply, "id")
    return str(job_id)


def look_up_job(client: Client, job_id: str, *, attempts: int | None = None) -> Job:
    try:
        return read_job(client, job_id, client.request("GET", job_url(client.api, job_id), attempts=attempts))
    except HttpRefusal as error:
        return failed_if_unknown(job_id, error)


def wait_for_job(client: Client, job_id: str, *, poll_interval: float, deadline: float) -> None:
    """Return when the job is ready. An outage is waited out, until the deadline."""
    job = Job(job_id, JobStatus.PENDING)
    while True:
        problem, pause = "", poll_interval
        try:
            job = look_up_job(client, job_id, attempts=1)
        except Transient as error:
            problem, pause = error.headline, max(pause, min(error.retry_after, LONGEST_RETRY_AFTER))
        if job.status is not JobStatus.PENDING or time.time() >= deadline:
            return job.raise_unless_ready(problem)
        client.pause(min(pause, deadline - time.time()))


def cancel_job(client: Client, job_id: str) -> None:
    with ignoring_ended_job():
        # There are fewer attempts than usual, because a task that is being killed has only seconds left.
        client.request("DELETE", job_url(client.api, job_id), attempts=5)


def abandon_job(api: Api, job_id: str | None) -> None:
    """Try to cancel a job, and only log a failure. It uses a new client, since the task's may have been cancelled."""
    if job_id:
        client = Client(api)
        try:
            with client.http:
                cancel_job(client, job_id)
        except LoadError as error:
            log.warning("Export %s could not be cancelled: %s", job_id, error)


@contextmanager
def ignoring_ended_job() -> Iterator[None]:
    """Suppress the refusals with which an API says that a job to be cancelled has already ended or is gone."""
    try:
        yield
    except HttpRefusal as error:
        if error.status not in (404, 409, 410):
            raise


def download(client: Client, job_id: str, file: IO[bytes]) -> None:
    job = look_up_job(client, job_id)
    job.raise_unless_ready()
    client.download(job.download_url, file)


def read_job(client: BaseClient, job_id: str, reply: Reply) -> Job:
    fields = _fields(reply)
    if fields.get("status") not in list(JobStatus):
        raise _missing_field_refusal(client, reply, f"status ({', '.join(JobStatus)})")
    if fields["status"] == JobStatus.READY and not fields.get("download_url"):
        raise _missing_field_refusal(client, reply, "download_url")
    reason = client.masked(str(fields.get("reason") or ""))
    return Job(job_id, JobStatus(fields["status"]), reason, str(reply.url.join(fields.get("download_url") or "")))


def failed_if_unknown(job_id: str, error: HttpRefusal) -> Job:
    """Treat a job that the API no longer knows as failed. Any other refusal is raised again."""
    if error.status not in (404, 410):
        raise error
    return Job(job_id, JobStatus.FAILED, "the API no longer knows this job")


def _fields(reply: Reply) -> dict[str, Any]:
    return reply.document if isinstance(reply.document, dict) else {}


def _missing_field_refusal(client: BaseClient, reply: Reply, field: str) -> Refusal:
    return Refusal(
        f"The reply from {describe(reply.url)} has no {field}; the API must follow the export protocol",
        client.excerpt(reply.start, reply.url),
    )


@dataclass(frozen=True)
class Ticket:
    """What a task stores about its export, so that a later try can take up the same job.

    :param request: identifies what was asked for. It stays the same for a retry, and changes when the task is cleared.
    :param key: the idempotency key, which is stored before the job is asked for
    :param deadline: in seconds since 1970, so that it outlives a restart
    :param endpoint: the endpoint without its query, which may hold an API key
    """

    request: str
    key: str
    span: Span
    deadline: float
    conn_id: str
    api: dict[str, Any]
    endpoint: str
    job_id: str | None = None
    warehouse_conn_id: str | None = None

    def to_json(self) -> Any:
        """The ticket in JSON's own types. Airflow's store takes no others, not even a tuple."""
        return msgspec.json.decode(msgspec.json.encode(self))

    @classmethod
    def from_json(cls, stored: Any) -> Ticket:
        return msgspec.convert(stored, cls)

    def job(self, client: Client, whole_endpoint: str | None = None) -> str:
        """The job's id. If the ticket has none, the job is requested with the ticket's idempotency key.

        That finds the job if an earlier request started it and the reply was lost, and otherwise starts it.

        :param whole_endpoint: the endpoint with its query, which the ticket does not store
        """
        return self.job_id or start_job(
            client, whole_endpoint or self.endpoint, self.span.since, self.span.until, self.key
        )


def claim(
    client: Client, endpoint: str, wanted: Ticket, stored: Ticket | None, save: Callable[[Ticket], None]
) -> Ticket:
    """Return the ticket of an earlier try if its job is still of use. Otherwise cancel that job, and start a new one.

    :param wanted: the ticket for a new job
    :param stored: the ticket that an earlier try saved, if any
    """
    if stored:
        whole_endpoint = endpoint if stored.request == wanted.request else None
        try:
            stored = replace(stored, job_id=stored.job(client, whole_endpoint))
            save(stored)
        except HttpRefusal as error:
            # Any refusal but a denial means that the API rejects the stored request, so it cannot have started a job.
            if error.status in DENIED:
                raise
    if stored and stored.job_id:
        if stored.request == wanted.request:
            status = look_up_job(client, stored.job_id).status
            if status is JobStatus.READY or (status is JobStatus.PENDING and time.time() < stored.deadline):
                return stored
        cancel_job(client, stored.job_id)
    save(wanted)
    save(started := replace(wanted, job_id=wanted.job(client, endpoint)))
    return started
