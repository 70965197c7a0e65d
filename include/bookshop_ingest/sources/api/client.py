"""Requests to a shop's API: retried, paced, bounded, and with the token kept to its origin."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cache
from ssl import SSLContext
from typing import IO, Any, TypeVar

import httpx
import msgspec
import tenacity

from bookshop_ingest import limits
from bookshop_ingest.errors import Outage, Refusal, shown
from bookshop_ingest.json_text import decode_as_sent, too_deep
from bookshop_ingest.masking import mask_secrets
from bookshop_ingest.sources.api.settings import Api

T = TypeVar("T")
log = logging.getLogger(__name__)

ATTEMPTS = 9
DENIED = (401, 403)
LONGEST_RETRY_AFTER = 300
BACKOFF = tenacity.wait_exponential(multiplier=0.1, max=30) + tenacity.wait_random(0, 0.1)


class HttpRefusal(Refusal):
    def __init__(self, status: int, headline: str, *details: str) -> None:
        super().__init__(headline, *details)
        self.status = status


class Transient(Outage):
    """One request failed in a way that the next may not."""

    retry_after: float = 0
    status: int | None = None


@dataclass(frozen=True)
class Reply:
    url: httpx.URL
    status: int
    headers: httpx.Headers
    next_link: str | None
    document: Any
    start: bytes


def describe(url: httpx.URL | str) -> str:
    """A URL without its query, which may be signed."""
    return str(httpx.URL(url).copy_with(query=None, fragment=None, username=None, password=None))


@cache
def ssl_context() -> SSLContext:
    """Shared, as loading the certificates takes tens of milliseconds."""
    return httpx.create_ssl_context()


class Requests:
    """What the blocking and the async client share."""

    def __init__(self, api: Api) -> None:
        self.api = api
        self._credentials = api.credentials
        self._base = httpx.URL(api.base_url)

    @property
    def client_options(self) -> dict[str, Any]:
        settings = self.api.settings
        version = {"X-Api-Version": settings.api_version} if settings.api_version else {}
        return {
            "base_url": self._base,
            "headers": {"Accept": "application/json", **version, **self._credentials},
            "timeout": settings.timeout,
            "follow_redirects": True,
        }

    def guard_token(self, request: httpx.Request) -> None:
        """Run for each request and redirect. httpx would send a custom header anywhere."""
        if not self._is_home(request.url):
            for name in self._credentials:
                request.headers.pop(name, None)

    def _is_home(self, url: httpx.URL) -> bool:
        return (url.scheme, url.host, url.port) == (self._base.scheme, self._base.host, self._base.port)

    def excerpt(self, body: bytes, url: httpx.URL) -> str:
        """The start of a reply, which may repeat the request's secrets."""
        text = body[:2000].decode(errors="replace")
        for name, value in url.params.multi_items():
            if value and mask_secrets(pair := f"?{name}={value}") != pair:
                text = text.replace(value, "***")
        return f"The reply starts {shown(mask_secrets(self.masked(text)).strip(), 300)}"

    def masked(self, text: str) -> str:
        # With no password, the login is the key.
        for secret in filter(None, [*self._credentials.values(), self.api.token or self.api.login]):
            text = text.replace(secret, "***")
        return text

    def reply(self, response: httpx.Response, body: bytes) -> Reply:
        self.raise_for_status(response, body)
        where = describe(response.url)
        try:
            has_content = response.status_code != 204 and response.request.method != "DELETE"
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
        if response.is_success:
            return
        problem = f"{describe(response.url)} answered {status} {httpx.codes.get_reason_phrase(status)}".strip()
        if status in (408, 429) or status >= 500:
            error = Transient(problem, self.excerpt(body, response.url))
            error.retry_after = _seconds(response.headers.get("Retry-After", ""))
            error.status = status
            raise error
        remedy = "check the endpoint and its parameters"
        if status in DENIED:
            elsewhere = "it got no token, as its scheme, host or port is not the connection's"
            remedy = "check the connection's token" if self._is_home(response.url) else elsewhere
        raise HttpRefusal(status, f"{problem}; {remedy}", self.excerpt(body, response.url))

    @contextmanager
    def network_errors(self, url: httpx.URL | str) -> Iterator[None]:
        try:
            yield
        except (httpx.TooManyRedirects, httpx.UnsupportedProtocol, httpx.LocalProtocolError) as error:
            raise Refusal(f"{describe(url)} cannot be requested ({type(error).__name__}); check the base URL") from None
        except httpx.RequestError as error:
            raise Transient(f"No whole reply from {describe(url)} ({type(error).__name__})", str(error)) from None


class Client(Requests):
    """Safe to share among threads."""

    def __init__(self, api: Api) -> None:
        super().__init__(api)
        self.cancelled = threading.Event()
        self.http = httpx.Client(
            **self.client_options, verify=ssl_context(), event_hooks={"request": [self.guard_token]}
        )
        self._not_before = 0.0

    def request(
        self,
        method: str,
        url: httpx.URL | str,
        *,
        json: Any = None,
        headers: Mapping[str, str] | None = None,
        attempts: int | None = None,
    ) -> Reply:
        def attempt() -> Reply:
            with self.http.stream(method, url, json=json, headers=headers) as response:
                return self.reply(response, self._body(response))

        return self._retried(attempt, url, attempts)

    def download(self, url: httpx.URL | str, file: IO[bytes]) -> None:
        def attempt() -> None:
            file.seek(0)
            file.truncate()
            with self.http.stream("GET", url, headers={"Accept": "*/*"}) as response:
                if not response.is_success:
                    self.raise_for_status(response, self._body(response))
                for block in response.iter_bytes():
                    self.pause(0)
                    file.write(block)

        self._retried(attempt, url, None)

    def pause(self, seconds: float) -> None:
        if self.cancelled.wait(seconds) if seconds > 0 else self.cancelled.is_set():
            raise Outage("The load was cancelled, and nothing was written")

    def _body(self, response: httpx.Response) -> bytes:
        blocks, size = [], 0
        # httpx times each read, so a reply that drips would never end.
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

    def _retried(self, attempt: Callable[[], T], url: httpx.URL | str, attempts: int | None) -> T:
        def paced() -> T:
            self.pause(0)
            while (delay := self._not_before - time.monotonic()) > 0:
                self.pause(delay)
            with self.network_errors(url):
                return attempt()

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(
                lambda error: isinstance(error, Transient) and error.retry_after <= LONGEST_RETRY_AFTER
            ),
            stop=tenacity.stop_after_attempt(attempts or ATTEMPTS),
            wait=self._delay,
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

    def _delay(self, state: tenacity.RetryCallState) -> float:
        error = state.outcome.exception() if state.outcome else None
        assert isinstance(error, Transient)
        delay = max(BACKOFF(state), error.retry_after)
        if error.status == 429 and not state.retry_object.stop(state):
            self._not_before = max(self._not_before, time.monotonic() + delay)
        log.info("%s on attempt %d", error.headline, state.attempt_number)
        return delay


def _seconds(retry_after: str) -> float:
    with suppress(ValueError):
        return max(0.0, float(retry_after))
    with suppress(ValueError, TypeError):
        return max(0.0, (parsedate_to_datetime(retry_after) - datetime.now(UTC)).total_seconds())
    return 0
