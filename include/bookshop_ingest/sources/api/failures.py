"""The errors of a request, and the helpers that every sender of requests needs."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cache
from ssl import SSLContext

import httpx

from bookshop_ingest.common.errors import Outage, Refusal

DENIED = (401, 403)
THROTTLED = 429


class HttpRefusal(Refusal):
    """The API answered with a status that a retry would not change, such as 404."""

    def __init__(self, status: int, headline: str, *details: str) -> None:
        super().__init__(headline, *details)
        self.status = status


class Transient(Outage):
    """A request failed in a way that a retry may mend, such as a timeout or a 503."""

    retry_after: float = 0
    status: int | None = None

    @classmethod
    def of(cls, response: httpx.Response, headline: str, *details: str) -> Transient:
        error = cls(headline, *details)
        error.retry_after = _retry_after_seconds(response.headers.get("Retry-After", ""))
        # A 403 counts as transient only when it has a Retry-After header, which is how some APIs throttle.
        error.status = THROTTLED if response.status_code == 403 else response.status_code
        return error


def describe(url: httpx.URL | str) -> str:
    """A URL as it is safe to show: without its login, and without its query, which may hold a key or a signature."""
    return str(httpx.URL(url).copy_with(query=None, fragment=None, username=None, password=None))


@cache
def ssl_context() -> SSLContext:
    """One TLS context for all clients, because loading the certificates takes tens of milliseconds."""
    return httpx.create_ssl_context()


@contextmanager
def network_errors(url: httpx.URL | str) -> Iterator[None]:
    """Turn httpx's errors into a `Refusal` if the request can never succeed, and otherwise into a `Transient`."""
    try:
        yield
    except (httpx.TooManyRedirects, httpx.UnsupportedProtocol, httpx.LocalProtocolError) as error:
        raise Refusal(f"{describe(url)} cannot be requested ({type(error).__name__}); check the base URL") from None
    except httpx.RequestError as error:
        raise Transient(f"No whole reply from {describe(url)} ({type(error).__name__})", str(error)) from None


def _retry_after_seconds(retry_after: str) -> float:
    """The pause that a Retry-After header asks for, which it may give as seconds or as a date."""
    with suppress(ValueError):
        return max(0.0, float(retry_after))
    with suppress(ValueError, TypeError):
        return max(0.0, (parsedate_to_datetime(retry_after) - datetime.now(UTC)).total_seconds())
    return 0
