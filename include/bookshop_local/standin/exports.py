"""The shop's export jobs."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from bookshop_local.standin.web import Request, Response, json_response


@dataclass
class Job:
    """One export, which is pending until `ready_at`.

    :param ended_as: set when the job fails or is cancelled
    """

    id: str
    endpoint: str
    content: bytes
    ready_at: float
    ended_as: str | None = None
    reason: str = "queued behind other exports"
    polls: int = 0

    @property
    def status(self) -> str:
        return self.ended_as or ("ready" if time.time() >= self.ready_at else "pending")


class Exports:
    """Starts, reports on, serves and cancels export jobs.

    :attr seconds: how long a new job takes
    """

    def __init__(self, content: Callable[[dict[str, str]], bytes]) -> None:
        self.jobs: dict[str, Job] = {}
        self.seconds = 8.0
        self._content = content
        self._by_key: dict[str, Job] = {}
        self._lock = threading.Lock()

    def respond(self, request: Request) -> Response:
        if request.method == "POST":
            return json_response({"id": self._start(request).id}, 202)
        job_id, _, rest = request.path.removeprefix("/api/exports/").partition("/")
        job = self.jobs[job_id]
        if request.method == "DELETE":
            if job.status == "pending":
                job.ended_as, job.reason = "cancelled", "cancelled by its owner"
            return Response(status=204)
        if rest == "download":
            return Response(job.content, content_type="application/jsonl")
        job.polls += 1
        detail = {"download_url": f"{request.path}/download"} if job.status == "ready" else {"reason": job.reason}
        return json_response({"id": job.id, "status": job.status, **detail})

    def _start(self, request: Request) -> Job:
        order = json.loads(request.body)
        with self._lock:
            job_id = f"job-{len(self.jobs) + 1}"
            key = request.headers.get("Idempotency-Key", job_id)
            if key not in self._by_key:
                job = Job(job_id, order["endpoint"], self._content(order), time.time() + self.seconds)
                self.jobs[job_id] = self._by_key[key] = job
            return self._by_key[key]
