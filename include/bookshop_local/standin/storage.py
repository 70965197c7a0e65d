"""S3, by moto. A partner's file for a day appears as soon as something asks for it."""

from __future__ import annotations

import logging
import re
import threading
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from typing import Any
from urllib.parse import unquote

from moto.core.models import DEFAULT_ACCOUNT_ID
from moto.moto_server.werkzeug_app import create_backend_app
from moto.s3.models import s3_backends
from werkzeug.serving import make_server

from bookshop_local.standin.examples import Examples
from bookshop_local.standin.partners import FEEDS

BUCKET = "bookshop-partners"
TILL_DAYS = 14

# This matches a request for a feed's file of one day, or for a listing of the feed's folder.
_ASKED_FOR = re.compile(r"partners/(\w+)/(?:\1-(\d{4}-\d\d-\d\d)|(?=&|$))")


class Storage:
    """The partners' bucket.

    :attr late: the feeds whose files do not come
    """

    def __init__(self, host: str, port: int, examples: Examples) -> None:
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.late: set[str] = set()
        self._made_up = FEEDS if examples.with_sample else {}
        self._backend = s3_backends[DEFAULT_ACCOUNT_ID]["aws"]
        self._backend.reset()  # moto has one backend for the process, which may have run a stack before.
        self._backend.create_bucket(BUCKET, "us-east-1")
        self._moto = create_backend_app("s3")
        self._delivered: set[tuple[str, date]] = set()
        self._lock = threading.Lock()
        self.server = make_server(host, port, self._serve, threaded=True)
        for key, content in examples.bucket_files().items():
            self.put(key, content)

    def put(self, key: str, content: bytes, modified: datetime | None = None) -> None:
        stored = self._backend.put_object(BUCKET, key, content)
        if modified:
            stored.last_modified = modified.astimezone(UTC).replace(tzinfo=None)

    def delete(self, key: str) -> None:
        self._backend.delete_object(BUCKET, key)

    def days_delivered(self, feed: str) -> list[date]:
        return sorted(day for name, day in self._delivered if name == feed)

    def _serve(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        asked = _ASKED_FOR.search(unquote(f"{environ['PATH_INFO']}&{environ['QUERY_STRING']}"))
        if asked and asked[1] in self._made_up and asked[1] not in self.late:
            with self._lock, suppress(ValueError):
                self._deliver(asked[1], date.fromisoformat(asked[2]) if asked[2] else datetime.now(UTC).date())
        return self._moto(environ, start_response)

    def _deliver(self, feed: str, last_day: date) -> None:
        if (feed, last_day) in self._delivered:
            return
        extension, content = FEEDS[feed]
        for age in reversed(range(TILL_DAYS if feed == "till_sales" else 1)):
            day = last_day - timedelta(days=age)
            if (feed, day) not in self._delivered:
                self._delivered.add((feed, day))
                sent = min(datetime(day.year, day.month, day.day, 1, tzinfo=UTC), datetime.now(UTC))
                self.put(f"partners/{feed}/{feed}-{day}.{extension}", content(day), sent)
