"""Authentication to an API, with fixed credentials or with an OAuth 2 token that is renewed as needed."""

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
from bookshop_ingest.sources.api.failures import DENIED, Transient, describe, network_errors, ssl_context
from bookshop_ingest.sources.api.settings import Api
from bookshop_ingest.sources.api.tokens import Tokens

log = logging.getLogger(__name__)

_LONGEST_RENEWAL_MARGIN_SECONDS = 60


class Auth(httpx.Auth):
    """Adds credentials to the requests that go to the connection's origin.

    If a request is denied, the connection is read again and any OAuth token is renewed. The request is then sent once
    more, provided that the credentials have changed. Threads and coroutines may share an instance, and only one of
    them renews a token.
    """

    def __init__(self, api: Api) -> None:
        self._api = api
        self._tokens: Tokens | None = None
        self._renewing = threading.Lock()
        self._base = httpx.URL(api.base_url)
        self.secrets = set(api.secrets)
        self._fixed_headers = {} if api.settings.token_url else api.credentials
        # The HTTP client keeps these as its default headers, even after the connection has been read again.
        self.initial_headers = self._fixed_headers

    def is_own_origin(self, url: httpx.URL) -> bool:
        return (url.scheme, url.host, url.port) == (self._base.scheme, self._base.host, self._base.port)

    def sync_auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        if not self.is_own_origin(request.url):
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
        """The headers that carry the credentials. An OAuth token that is due or has been denied is renewed first.

        :param denied: headers that the API has just answered with a 401 or a 403
        """
        with self._renewing:
            is_denied = denied is not None and denied == self._current_headers()
            if is_denied:
                self._read_connection_again()
            if self._api.settings.token_url and (is_denied or not (self._tokens and self._tokens.is_fresh)):
                self._tokens = self._renew_tokens()
                self.secrets.update(filter(None, (self._tokens.access, self._tokens.refresh)))
            return self._current_headers()

    def _sign(self, request: httpx.Request, headers: dict[str, str]) -> None:
        """Put the credentials on a request, but keep any header that a subclass of the hook has set for itself."""
        for name, value in headers.items():
            if request.headers.get(name) in (None, self.initial_headers.get(name)):
                request.headers[name] = value

    def _is_denied(self, response: httpx.Response) -> bool:
        is_throttled = "Retry-After" in response.headers
        return response.status_code in DENIED and not is_throttled and self.is_own_origin(response.url)

    def _current_headers(self) -> dict[str, str]:
        return self._api.token_header(self._tokens.access) if self._tokens else self._fixed_headers

    def _read_connection_again(self) -> None:
        try:
            read = self._api.read_again() if self._api.read_again else self._api
        except Exception as error:
            log.warning("The connection cannot be read again (%s), so it stays as it was", type(error).__name__)
            return
        if read.base_url == self._api.base_url:
            self._api = replace(read, read_again=self._api.read_again)
            self._fixed_headers = {} if read.settings.token_url else read.credentials
            self.secrets.update(read.secrets)

    def _renew_tokens(self) -> Tokens:
        """Get new tokens, with the connection's refresh token or else with its login and password."""
        api, pasted = self._api, self._api.settings.refresh_token
        if not pasted:
            return self._request_tokens({"grant_type": "client_credentials"})
        if api.vault is None:
            raise Refusal("A refresh token needs a warehouse, where the one that replaces it can be kept")

        client_hash = hashlib.sha256(repr([api.login, api.token, api.settings.scope]).encode()).hexdigest()

        def renew(stored: Tokens | None) -> Tokens:
            # Another task may have renewed the tokens. Renewing them again would revoke the one that it is using.
            was_renewed_elsewhere = stored and stored.access != (self._tokens.access if self._tokens else None)
            if stored and was_renewed_elsewhere and stored.is_fresh and stored.client == client_hash:
                return stored
            refresh = stored.refresh if stored and stored.refresh else pasted
            tokens = self._request_tokens({"grant_type": "refresh_token", "refresh_token": refresh})
            return replace(tokens, refresh=tokens.refresh or refresh, client=client_hash)

        return api.vault().update(pasted, renew)

    def _request_tokens(self, grant: dict[str, str]) -> Tokens:
        api, settings = self._api, self._api.settings
        url = self._base.join(settings.token_url)
        client_id, client_secret = api.login or "", (api.token or "").strip()
        form = grant | ({"scope": settings.scope} if settings.scope else {})
        if settings.token_auth == "body":
            form |= {"client_id": client_id, **({"client_secret": client_secret} if client_secret else {})}
        asked_at = time.time()
        with network_errors(url), httpx.Client(verify=ssl_context(), timeout=settings.timeout) as http:
            # RFC 6749, 2.3.1 says to URL-encode the id and the secret, but many servers take them only unencoded.
            spellings = dict.fromkeys([(client_id, client_secret), (quote_plus(client_id), quote_plus(client_secret))])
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
    """When to renew a token: shortly before it expires, or None if the reply does not say when that is."""
    try:
        seconds = float(reply.get("expires_in") or datetime.fromisoformat(reply["expires_at"]).timestamp() - asked_at)
    except (KeyError, TypeError, ValueError):
        return None
    return asked_at + seconds - min(seconds / 10, _LONGEST_RENEWAL_MARGIN_SECONDS)
