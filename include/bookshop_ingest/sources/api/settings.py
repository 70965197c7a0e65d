"""How to talk to one API: its connection's extras, with an operator's overrides."""

from __future__ import annotations

import base64
import hashlib
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from datetime import UTC, date, datetime, time
from typing import Any, Self
from urllib.parse import unquote, urlsplit
from zoneinfo import ZoneInfo

import httpx

from bookshop_ingest.cells.json_text import decode_json, encode_json
from bookshop_ingest.common.errors import Refusal, listed
from bookshop_ingest.common.masking import is_harmless, mask_secrets
from bookshop_ingest.sources.api.tokens import Vault

_CHOICES = {
    "paging": ("cursor", "link", "page", "offset", "none"),
    "time_format": ("iso", "iso_ms", "iso_no_zone", "local", "unix", "unix_ms", "integer"),
    "token_auth": ("basic", "body"),
}
_NUMBER_TYPES = {"timeout": float, "max_concurrency": int, "max_days": float, "max_results": int}
_LARGEST_VALUES = {"timeout": 86_400, "max_concurrency": 1_000, "max_days": 100_000, "max_results": 10**9}
# Airflow's connection form saves a blank field as "", which means the default for every setting but these.
_MAY_BE_BLANK = ("data_path", "api_version", "since_param", "error_path")
# Airflow would hide these three settings as secrets because of their names, so the form calls them something else.
_FORM_NAMES = {"oauth_url": "token_url", "oauth_client_in": "token_auth", "key_header": "auth_header"}
_HEADER_NAME = re.compile(r"[\w-]+", re.ASCII)


@dataclass(frozen=True, kw_only=True)
class ApiSettings:
    """The settings of an API, from its connection's extras and a task's `api=`. docs/apis.md describes each field."""

    api_version: str = "v2"
    timeout: float = 30
    max_concurrency: int = 8
    console_url: str = ""

    auth_header: str = ""
    token_url: str = ""
    token_auth: str = "basic"
    scope: str = ""
    refresh_token: str = field(default="", repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    body: Any = field(default=None, repr=False)

    data_path: str = "data"
    error_path: str = "errors || error"
    paging: str = ""
    next_path: str = ""
    more_path: str = ""
    page_param: str = ""
    cursor_alone: bool = False
    first_page: int | None = None
    total_path: str = ""

    since_param: str = "since"
    until_param: str = ""
    time_format: str = "iso"
    max_days: float = 0
    max_results: int = 0

    @classmethod
    def parse(cls, extras: Mapping[str, Any], overrides: Mapping[str, Any]) -> Self:
        """Combine the extras and the overrides. Unknown extras are ignored, since they may be meant for other tools."""
        known = {each.name for each in fields(cls)}
        given = {name: value for name, value in extras.items() if name in known and value is not None}
        given |= {name: extras[in_form] for in_form, name in _FORM_NAMES.items() if extras.get(in_form)}
        # The form keeps its headers under a name that makes Airflow mask them.
        return cls()._with(given).overridden({"headers": extras.get("secret_headers")}).overridden(overrides)

    def overridden(self, overrides: Mapping[str, Any]) -> Self:
        """These settings with a task's `api=` applied. A blank restores the default, and `headers` are merged."""
        known = [each.name for each in fields(self)]
        if unknown := [name for name in overrides if name not in known]:
            raise Refusal(f"api= has no setting {listed(unknown)}; it takes {', '.join(known)}")
        if overrides.get("refresh_token"):
            raise Refusal(
                "refresh_token is a secret, and api= is stored with the task; put it in the connection's extras"
            )
        changed = self._with({name: "" if value is None else value for name, value in overrides.items()})
        return replace(changed, headers={**self.headers, **changed.headers})

    def _with(self, given: Mapping[str, Any]) -> Self:
        defaults = ApiSettings()
        values = {
            name: getattr(defaults, name) if value == "" and name not in _MAY_BE_BLANK else _parsed(name, value)
            for name, value in given.items()
        }
        return replace(self, **values)


def _parsed(name: str, value: Any) -> Any:
    """Check a setting and convert it to its type. Any may arrive as text, as the extras in a connection URI do."""
    if name in _NUMBER_TYPES:
        with suppress(ValueError):
            if 0 < (number := _NUMBER_TYPES[name](str(value))) <= _LARGEST_VALUES[name]:
                return number
        raise Refusal(f"The API setting {name} must be a number above 0, and at most {_LARGEST_VALUES[name]}")
    if name == "first_page":
        if str(value) not in ("0", "1"):
            raise Refusal("The API setting first_page must be 0 or 1")
        return int(value)
    if name == "cursor_alone":
        if str(value).lower() not in ("true", "false"):
            raise Refusal("The API setting cursor_alone must be true or false")
        return str(value).lower() == "true"
    if name in ("headers", "body"):
        return _parsed_json(name, value)
    if name in _CHOICES and value not in _CHOICES[name]:
        raise Refusal(f"The API setting {name} must be one of {', '.join(_CHOICES[name])}")
    if name == "auth_header" and not _HEADER_NAME.fullmatch(str(value)):
        raise Refusal("The API setting auth_header must be a header's name alone, such as X-Api-Key")
    return str(value).strip()


def _parsed_json(name: str, value: Any) -> Any:
    with suppress(ValueError, TypeError):
        parsed = decode_json(value if isinstance(value, str) else encode_json(value))
        if name == "body" and isinstance(parsed, dict | list):
            return parsed
        if name == "headers" and isinstance(parsed, dict):
            headers = {header: str(text).strip() for header, text in parsed.items()}
            if all(
                _HEADER_NAME.fullmatch(each) and text.isascii() and text.isprintable() for each, text in headers.items()
            ):
                return headers
    raise Refusal(
        f'The API setting {name} must be a JSON object, as in {{"name": "value"}}'
        + (" in plain ASCII" if name == "headers" else "")
    )


@dataclass(frozen=True)
class Api:
    """One API's address, credentials and settings.

    :param timezone: the zone in which times are sent with `time_format="local"`
    :param read_again: reads the connection afresh, in case its token has been changed
    :param vault: opens the store for OAuth tokens, which is needed because a refresh token may be replaced on each use
    """

    base_url: str
    settings: ApiSettings
    login: str | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)
    timezone: str = "UTC"
    read_again: Callable[[], Api] | None = field(default=None, compare=False)
    vault: Callable[[], Vault] | None = field(default=None, compare=False)

    @property
    def credentials(self) -> dict[str, str]:
        """The headers for an API without OAuth: basic authentication if there is a login, and otherwise the token."""
        token = (self.token or "").strip()
        if self.login:
            return {"Authorization": "Basic " + base64.b64encode(f"{self.login}:{token}".encode()).decode()}
        return self.token_header(token) if token else {}

    def token_header(self, token: str) -> dict[str, str]:
        if not (token.isascii() and token.isprintable()):
            raise Refusal("The API token has characters that a header cannot carry; paste it again")
        return {self.settings.auth_header: token} if self.settings.auth_header else {"Authorization": f"Bearer {token}"}

    @property
    def secrets(self) -> list[str]:
        """The values to mask in messages. A login with no password is an API key, and any header may hold one too."""
        key = (self.token or self.login or "").strip()
        encoded = self.credentials["Authorization"].removeprefix("Basic ") if self.login else ""
        headers = [value for value in self.settings.headers.values() if not is_harmless(value)]
        return list(filter(None, [key, encoded, self.settings.refresh_token, *headers]))

    @property
    def server(self) -> str:
        """A hash of the host and path, which tells a shop from its sandbox without putting the URL in the ledger."""
        parts = urlsplit(self.base_url)
        return hashlib.sha256(f"{parts.hostname}{parts.path.rstrip('/')}".encode()).hexdigest()[:16]

    def url(self, endpoint: str) -> str:
        check_endpoint(endpoint)
        return f"{self.base_url.rstrip('/')}/{endpoint.lstrip('/')}"

    def spell(self, bound: datetime | int) -> str | int:
        """Format one end of a range as `time_format` says."""
        time_format = self.settings.time_format
        if isinstance(bound, int):
            return bound
        if time_format in ("unix", "unix_ms"):
            return int(bound.timestamp() * (1_000 if time_format == "unix_ms" else 1))
        clock = bound.astimezone(ZoneInfo(self.timezone) if time_format == "local" else UTC).replace(tzinfo=None)
        spelt = clock.isoformat(timespec="milliseconds" if time_format == "iso_ms" else "auto")
        return spelt if time_format in ("local", "iso_no_zone") else f"{spelt}Z"


def base_url(host: str | None, port: int | None = None, path: str | None = None) -> str:
    """A connection's URL: https, unless its host gives a scheme."""
    if not host:
        raise Refusal("The connection has no host; set it to the base URL")
    try:
        parts = urlsplit(host.strip() if "://" in host else f"https://{host.strip()}")
        _ = parts.port, httpx.URL(parts.geturl())
    except (ValueError, httpx.InvalidURL):
        raise Refusal("The connection's host is not a URL; write it as https://api.example.com:8443/v1") from None
    if parts.username or parts.password:
        raise Refusal("The connection's host holds a login; move it to the login and password fields")
    location = f"{parts.netloc}:{port}" if port and not parts.port else parts.netloc
    full_path = f"{parts.path.rstrip('/')}/{path.strip('/')}" if path else parts.path
    return parts._replace(netloc=location, path=full_path).geturl()


def check_endpoint(endpoint: str) -> None:
    path = unquote(endpoint.partition("?")[0]).replace("\\", "/")
    if "://" in path or path.startswith("//") or ".." in path.split("/") or not endpoint.isprintable():
        raise Refusal("endpoint= must be a path under the connection's base URL, such as orders, with no .. in it")


def source_name(conn_id: str, endpoint: str) -> str:
    """An endpoint's name in the ledger. Anything in its query that could be an API key is masked."""
    path = endpoint.lstrip("/")
    if (masked := mask_secrets(path.replace(" ", "%20"))) != path:
        # Endpoints that differ only in a masked value need separate watermarks, so a hash tells them apart.
        return f"{conn_id}:{masked} #{hashlib.sha256(path.encode()).hexdigest()[:8]}"
    return f"{conn_id}:{path}"


def parse_moment(value: str | date | None, name: str) -> datetime | None:
    """Read a date, a datetime or ISO text as a UTC time. A date means midnight, and a time without a zone is UTC.

    :param name: the argument's name, for the error
    """
    if value is None or value in ("", "None"):  # A template renders an empty param as "None".
        return None
    if isinstance(value, str):
        try:
            value = datetime.fromisoformat(value.strip())
        except ValueError:
            raise Refusal(f"{name}={value!r} is not an ISO date or time; write it as 2026-01-31") from None
    if not isinstance(value, date):
        raise Refusal(f"{name}= must be a date, a datetime or ISO text")
    if not isinstance(value, datetime):
        return datetime.combine(value, time(), UTC)
    return datetime.fromtimestamp(value.timestamp(), UTC) if value.tzinfo else value.replace(tzinfo=UTC)
