"""Requests to a shop's API, with retries, pauses when throttled, and limits on the size and time of a reply.

Credentials are sent only to the connection's own origin.
"""

from __future__ import annotations

import logging
import re
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import IO, Any, TypeVar

import httpx
import msgspec
import tenacity

from bookshop_ingest.cells.json_text import decode_as_sent, encode_json, too_deep
from bookshop_ingest.cells.paths import search
from bookshop_ingest.common import limits
from bookshop_ingest.common.errors import Outage, Refusal, shown
from bookshop_ingest.common.masking import mask_secrets
from bookshop_ingest.sources.api.auth import Auth
from bookshop_ingest.sources.api.failures import (
    DENIED,
    THROTTLED,
    HttpRefusal,
    Transient,
    describe,
    network_errors,
    ssl_context,
)
from bookshop_ingest.sources.api.settings import Api

T = TypeVar("T")
log = logging.getLogger(__name__)

ATTEMPTS = 9
LONGEST_RETRY_AFTER = 300
_MOST_THROTTLED_ATTEMPTS = 30
_NO_CONTENT = (204, 304)
# A value in a query may be an API key, unless it is shorter than this.
_SHORTEST_MASKED_VALUE = 6
_THROTTLING = re.compile(r"throttl|rate.?limit|too many requests", re.IGNORECASE)
# A GraphQL error has a code at this path, which is a surer guide to its cause than its message is.
_GRAPHQL_CODES = "[].extensions.code"
_TEMPORARY_FAILURE = re.compile(r"internal|time.?out|unavailable|server.?error", re.IGNORECASE)
_PUBLIC_HEADERS = ("host", "accept", "accept-encoding", "connection", "user-agent", "content-type", "content-length")
BACKOFF = tenacity.wait_exponential(multiplier=0.1, max=30) + tenacity.wait_random(0, 0.1)


def _without_queries(record: logging.LogRecord) -> bool:
    if isinstance(record.args, tuple):
        record.args = tuple(describe(each) if isinstance(each, httpx.URL) else each for each in record.args)
    return True


# httpx logs each URL that it requests, and the query in a URL may hold an API key.
logging.getLogger("httpx").addFilter(_without_queries)


@dataclass(frozen=True)
class Reply:
    """A successful response, read to its end.

    :param next_link: the URL of the next page, from the `Link` header
    :param document: the decoded JSON, or None if the response has no content
    :param start: the first bytes of the body, to quote in an error
    """

    url: httpx.URL
    status: int
    headers: httpx.Headers
    next_link: str | None
    document: Any
    start: bytes

    @property
    def is_empty(self) -> bool:
        return self.status in _NO_CONTENT or self.document == {}


class BaseClient:
    """What the blocking `Client` and the async `ExportWatcher` share: httpx's options, and the checks on a response."""

    def __init__(self, api: Api) -> None:
        self.api = api
        self.auth = Auth(api)

    @property
    def client_options(self) -> dict[str, Any]:
        settings = self.api.settings
        version = {"X-Api-Version": settings.api_version} if settings.api_version else {}
        # A header that holds {since} or {until} is left to the requests for pages, which have values for those.
        custom = {name: value for name, value in settings.headers.items() if not re.search(r"\{(since|until)\}", value)}
        return {
            "base_url": self.api.base_url,
            "headers": httpx.Headers({"Accept": "application/json", **version} | custom | self.auth.initial_headers),
            "auth": self.auth,
            "timeout": settings.timeout,
            "follow_redirects": True,
        }

    def drop_private_headers(self, request: httpx.Request) -> None:
        """Take all but the standard headers off a request that goes to another origin.

        On a redirect, httpx drops `Authorization` but would pass on a custom header, which may hold the token.
        """
        if not self.auth.is_own_origin(request.url):
            for name in [name for name in request.headers if name not in _PUBLIC_HEADERS]:
                del request.headers[name]

    def excerpt(self, body: bytes, url: httpx.URL) -> str:
        """Quote the start of a reply for an error. Secrets are masked, since a reply may echo those of the request."""
        text = body[:2000].decode(errors="replace")
        for _, value in url.params.multi_items():
            if len(value) >= _SHORTEST_MASKED_VALUE:
                text = text.replace(value, "***")
        return f"The reply starts {shown(self.masked(text).strip(), 300)}"

    def masked(self, text: str) -> str:
        for secret in sorted(self.auth.secrets, key=len, reverse=True):
            text = text.replace(secret, "***")
        return mask_secrets(text)

    def raise_for_errors(self, reply: Reply, error_path: str) -> None:
        """Raise if the reply has anything at `error_path`.

        Some APIs report a failure with a status of 200, beside a list of records that is empty or cut short.
        """
        if errors := search(error_path, reply.document, "error_path"):
            codes = search(_GRAPHQL_CODES, errors, "error_path") or []
            is_throttled = _THROTTLING.search(str(codes or errors))
            problem = "says that it is throttling" if is_throttled else f"has an error at error_path={error_path!r}"
            excerpt = self.excerpt(encode_json(errors), reply.url).replace("The reply", "The error", 1)
            if codes and not is_throttled and not _TEMPORARY_FAILURE.search(str(codes)):
                problem = f"{describe(reply.url)} refused the query ({shown(codes[0], 40)})"
                raise Refusal(f"{problem}; correct the query, or the token's scopes", excerpt)
            error = Transient(f"The reply from {describe(reply.url)} {problem}", excerpt)
            error.status = THROTTLED if is_throttled else None
            raise error

    def to_reply(self, response: httpx.Response, body: bytes) -> Reply:
        """Check a response's status, and decode its JSON."""
        self.raise_for_status(response, body)
        where = describe(response.url)
        try:
            has_content = response.status_code not in _NO_CONTENT and response.request.method != "DELETE"
            document = decode_as_sent(body.removeprefix(b"\xef\xbb\xbf")) if has_content else None
        except RecursionError:
            raise too_deep(where) from None
        except (msgspec.DecodeError, UnicodeError, ArithmeticError) as error:
            if "truncated" in str(error):
                raise Transient(f"The reply from {where} was cut short") from None
            raise Refusal(
                f"{where} did not answer with JSON; check the base URL and the endpoint",
                self.excerpt(body, response.url),
            ) from None
        return Reply(
            response.url,
            response.status_code,
            response.headers,
            response.links.get("next", {}).get("url"),
            document,
            body[:2000],
        )

    def raise_for_status(self, response: httpx.Response, body: bytes) -> None:
        status = response.status_code
        if response.is_success or status in _NO_CONTENT:
            return
        problem = f"{describe(response.url)} answered {status} {httpx.codes.get_reason_phrase(status)}".strip()
        if status in (408, THROTTLED) or status >= 500 or (status == 403 and "Retry-After" in response.headers):
            raise Transient.of(response, problem, self.excerpt(body, response.url))
        remedy = "check the endpoint and its parameters"
        if status in DENIED:
            elsewhere = "it got no token, as its scheme, host or port is not the connection's"
            remedy = "check the connection's token" if self.auth.is_own_origin(response.url) else elsewhere
        raise HttpRefusal(status, f"{problem}; {remedy}", self.excerpt(body, response.url))


class Client(BaseClient):
    """A blocking client for one API. Threads may share it, and when one is throttled they all pause."""

    def __init__(self, api: Api) -> None:
        super().__init__(api)
        self.cancelled = threading.Event()
        self.http = httpx.Client(
            **self.client_options, verify=ssl_context(), event_hooks={"request": [self.drop_private_headers]}
        )
        self._paused_until = 0.0

    def request(
        self,
        method: str,
        url: httpx.URL | str,
        *,
        json: Any = None,
        headers: Mapping[str, str] | None = None,
        attempts: int | None = None,
        error_path: str = "",
        check: Callable[[Reply], object] | None = None,
    ) -> Reply:
        """Send a request, and retry it while it fails in a way that may be temporary.

        :param attempts: how many tries to make at most, in place of the usual number
        :param error_path: where in its JSON a reply with a status of 200 may report a failure
        :param check: is given each reply, and raises `Transient` if the request is worth retrying
        """
        content = None if json is None else encode_json(json)
        headers = {**({} if json is None else {"Content-Type": "application/json"}), **(headers or {})}

        def attempt() -> Reply:
            with self.http.stream(method, url, content=content, headers=headers) as response:
                reply = self.to_reply(response, self._read_body(response))
            if error_path:
                self.raise_for_errors(reply, error_path)
            if check:
                check(reply)
            return reply

        return self._with_retries(attempt, url, attempts)

    def download(self, url: httpx.URL | str, file: IO[bytes]) -> None:
        def attempt() -> None:
            file.seek(0)
            file.truncate()
            with self.http.stream("GET", url, headers={"Accept": "*/*"}) as response:
                if not response.is_success:
                    self.raise_for_status(response, self._read_body(response))
                for block in response.iter_bytes():
                    self.pause(0)
                    file.write(block)

        self._with_retries(attempt, url, None)

    def pause(self, seconds: float) -> None:
        """Sleep, but raise as soon as the load is cancelled. A pause of 0 only checks for that."""
        if self.cancelled.wait(seconds) if seconds > 0 else self.cancelled.is_set():
            raise Outage("The load was cancelled, and nothing was written")

    def _read_body(self, response: httpx.Response) -> bytes:
        blocks, size = [], 0
        # httpx applies its timeout to each read, so a reply that trickles in would never time out.
        deadline = time.monotonic() + self.api.settings.timeout
        for block in response.iter_bytes():
            blocks.append(block)
            size += len(block)
            if size > limits.PAGE_BYTES:
                raise Refusal(
                    f"A page from {describe(response.url)} is past the limit of "
                    f"{limits.PAGE_BYTES // limits.MIB} MiB; ask for smaller pages in the endpoint's query"
                )
            if time.monotonic() > deadline:
                raise httpx.ReadTimeout("The reply took longer than the connection's timeout")
        return b"".join(blocks)

    def _with_retries(self, attempt: Callable[[], T], url: httpx.URL | str, attempts: int | None) -> T:
        def paced() -> T:
            self.pause(0)
            while (delay := self._paused_until - time.monotonic()) > 0:
                self.pause(delay)
            with network_errors(url):
                return attempt()

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(
                lambda error: isinstance(error, Transient) and error.retry_after <= LONGEST_RETRY_AFTER
            ),
            stop=partial(_has_tried_enough, attempts=attempts),
            wait=self._retry_delay,
            sleep=self.pause,
            reraise=True,
        )
        try:
            return retrying(paced)
        except Transient as error:
            asked = f", and asks for a pause of {error.retry_after:.0f} s" if error.retry_after >= 1 else ""
            last = Transient(f"{error.headline}{asked}; try again when the API is well", *error.details)
            last.status, last.retry_after = error.status, error.retry_after
            raise last from None

    def _retry_delay(self, state: tenacity.RetryCallState) -> float:
        error = _last_error(state)
        delay = max(BACKOFF(state), error.retry_after)
        if error.status == THROTTLED and not state.retry_object.stop(state):
            self._paused_until = max(self._paused_until, time.monotonic() + delay)
        log.info("%s on attempt %d", error.headline, state.attempt_number)
        return delay


def _last_error(state: tenacity.RetryCallState) -> Transient:
    error = state.outcome.exception() if state.outcome else None
    assert isinstance(error, Transient)
    return error


def _has_tried_enough(state: tenacity.RetryCallState, attempts: int | None) -> bool:
    """Whether to give up. Throttling gets more tries than a fault, as a quota may come back only after minutes."""
    if attempts or _last_error(state).status != THROTTLED:
        return state.attempt_number >= (attempts or ATTEMPTS)
    return state.idle_for >= LONGEST_RETRY_AFTER or state.attempt_number >= _MOST_THROTTLED_ATTEMPTS
