"""Who we are to an API: a lasting token, or one from OAuth 2 that is renewed as needed."""

from __future__ import annotations

import asyncio
import hashlib
import logging
import re
import threading
import time
from collections.abc import AsyncGenerator, Generator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any
from urllib.parse import quote_plus

import httpx

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.common.tokens import Tokens
from bookshop_ingest.sources.api.failures import DENIED, Transient, describe, network_errors, ssl_context
from bookshop_ingest.sources.api.settings import Api

log = logging.getLogger(__name__)

_LONGEST_MARGIN = 60


class Auth(httpx.Auth):
    """Signs the requests to the connection's origin, and sends one that is denied once more if the token has changed.

    Threads and coroutines may share it. Only one of them renews a token.
    """

    def __init__(self, api: Api) -> None:
        self._api = api
        self._tokens: Tokens | None = None
        self._renewing = threading.Lock()
        self._base = httpx.URL(api.base_url)
        self.secrets = set(api.secrets)
        self.lasting = self._static = {} if api.settings.token_url else api.credentials

    def is_home(self, url: httpx.URL) -> bool:
        return (url.scheme, url.host, url.port) == (self._base.scheme, self._base.host, self._base.port)

    def sync_auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        if not self.is_home(request.url):
            yield request
            return
        self._sign(request, sent := self.headers())
        if self._is_denied((yield request)) and (renewed := self.headers(denied=sent)) != sent:
            request.headers.update(renewed)
            yield request

    async def async_auth_flow(self, request: httpx.Request) -> AsyncGenerator[httpx.Request, httpx.Response]:
        self._sign(request, sent := await asyncio.to_thread(self.headers))
        if self._is_denied((yield request)) and (renewed := await asyncio.to_thread(self.headers, sent)) != sent:
            request.headers.update(renewed)
            yield request

    def headers(self, denied: dict[str, str] | None = None) -> dict[str, str]:
        """:param denied: headers that the API has just turned away"""
        with self._renewing:
            is_denied = denied is not None and denied == self._current()
            if is_denied:
                self._read_connection_again()
            if self._api.settings.token_url and (is_denied or not (self._tokens and self._tokens.is_fresh)):
                self._tokens = self._renewed()
                self.secrets.update(filter(None, (self._tokens.access, self._tokens.refresh)))
            return self._current()

    def _sign(self, request: httpx.Request, headers: dict[str, str]) -> None:
        """A header that a subclass of the hook has set for itself is left alone."""
        for name, value in headers.items():
            if request.headers.get(name) in (None, self.lasting.get(name)):
                request.headers[name] = value

    def _is_denied(self, response: httpx.Response) -> bool:
        is_throttled = "Retry-After" in response.headers
        return response.status_code in DENIED and not is_throttled and self.is_home(response.url)

    def _current(self) -> dict[str, str]:
        return self._api.bearing(self._tokens.access) if self._tokens else self._static

    def _read_connection_again(self) -> None:
        try:
            read = self._api.read_again() if self._api.read_again else self._api
        except Exception as error:
            log.warning("The connection cannot be read again (%s), so it stays as it was", type(error).__name__)
            return
        if read.base_url == self._api.base_url:
            self._api = replace(read, read_again=self._api.read_again)
            self._static = {} if read.settings.token_url else read.credentials
            self.secrets.update(read.secrets)

    def _renewed(self) -> Tokens:
        api, pasted = self._api, self._api.settings.refresh_token
        if not pasted:
            return self._request({"grant_type": "client_credentials"})
        if api.vault is None:
            raise Refusal("A refresh token needs a warehouse, where the one that replaces it can be kept")

        client = hashlib.sha256(repr([api.login, api.token, api.settings.scope]).encode()).hexdigest()

        def renew(stored: Tokens | None) -> Tokens:
            # Another task may have renewed it. To do so again would revoke the token that it is using.
            is_others = stored and stored.access != (self._tokens.access if self._tokens else None)
            if stored and is_others and stored.is_fresh and stored.client == client:
                return stored
            refresh = stored.refresh if stored and stored.refresh else pasted
            tokens = self._request({"grant_type": "refresh_token", "refresh_token": refresh})
            return replace(tokens, refresh=tokens.refresh or refresh, client=client)

        return api.vault().update(pasted, renew)

    def _request(self, grant: dict[str, str]) -> Tokens:
        api, settings = self._api, self._api.settings
        url, client = self._base.join(settings.token_url), (api.login or "", (api.token or "").strip())
        form = grant | ({"scope": settings.scope} if settings.scope else {})
        if settings.token_auth == "body":
            form |= {"client_id": client[0], **({"client_secret": client[1]} if client[1] else {})}
        asked_at = time.time()
        with network_errors(url), httpx.Client(verify=ssl_context(), timeout=settings.timeout) as http:
            # RFC 6749, 2.3.1 has both encoded as in a form, but many servers take them only as they are.
            spellings = dict.fromkeys([client, (quote_plus(client[0]), quote_plus(client[1]))])
            for basic in spellings if settings.token_auth == "basic" else [None]:
                response = http.post(
                    url, data=form, auth=basic or httpx.USE_CLIENT_DEFAULT, headers={"Accept": "application/json"}
                )
                if response.status_code not in (400, *DENIED):
                    break
        reply: Any = None
        with suppress(ValueError):
            reply = response.json()
        reply = reply if isinstance(reply, dict) else {}
        if response.status_code in (408, 429) or response.status_code >= 500:
            raise Transient.of(response, f"{describe(url)} answered {response.status_code} when asked for a token")
        if not (response.is_success and isinstance(reply.get("access_token"), str)):
            # The reply may hold a secret, so only a code such as `invalid_grant` is shown.
            code = (
                reply.get("error") if re.fullmatch(r"[a-z_]{1,40}", str(reply.get("error"))) else response.status_code
            )
            paste = "paste a new refresh_token, or " if settings.refresh_token else ""
            raise Refusal(
                f"{describe(url)} gave no token ({code}); {paste}check the connection's login and password, "
                "and token_url, token_auth and scope"
            )
        return Tokens(reply["access_token"], reply.get("refresh_token"), _renew_at(reply, asked_at))


def _renew_at(reply: dict[str, Any], asked_at: float) -> float | None:
    """Shortly before the token ends, or None if the reply does not say when that is."""
    try:
        seconds = float(reply.get("expires_in") or datetime.fromisoformat(reply["expires_at"]).timestamp() - asked_at)
    except (KeyError, TypeError, ValueError):
        return None
    return asked_at + seconds - min(seconds / 10, _LONGEST_MARGIN)
