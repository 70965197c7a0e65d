"""How to talk to one API: its connection's extras, with an operator's overrides."""

from __future__ import annotations

import base64
import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from datetime import UTC, date, datetime, time
from typing import Any, Self
from urllib.parse import unquote, urlsplit

import httpx

from bookshop_ingest.errors import Refusal, listed
from bookshop_ingest.masking import mask_secrets

_CHOICES = {"paging": ("cursor", "link", "page", "offset"), "time_format": ("iso", "iso_no_zone", "unix")}


@dataclass(frozen=True, kw_only=True)
class ApiSettings:
    """docs/apis.md describes each field."""

    api_version: str = "v2"
    timeout: float = 30
    auth_header: str = ""
    data_path: str = "data"
    paging: str = "cursor"
    next_path: str = "next_cursor"
    page_param: str = ""
    total_path: str = ""
    since_param: str = "since"
    until_param: str = ""
    time_format: str = "iso"
    max_concurrency: int = 8
    console_url: str = ""

    @classmethod
    def parse(cls, extras: Mapping[str, Any], overrides: Mapping[str, Any]) -> Self:
        """Extras may hold keys for other tools, but an unknown override is a typo."""
        known = [each.name for each in fields(cls)]
        if unknown := [name for name in overrides if name not in known]:
            raise Refusal(f"api= has no setting {listed(unknown)}; it takes {', '.join(known)}")
        given = {name: value for name, value in extras.items() if name in known and value is not None}
        given |= {name: "" if value is None else value for name, value in overrides.items()}
        # The UI's form saves a blank field as "". Only for these does blank mean something of its own.
        values: dict[str, Any] = {
            name: str(value)
            for name, value in given.items()
            if value != "" or name in ("data_path", "api_version", "since_param")
        }
        for name, number in (("timeout", float), ("max_concurrency", int)):
            if name in values:
                try:
                    values[name] = number(values[name])
                except ValueError:
                    values[name] = 0
                if not 0 < values[name] <= 86_400:
                    raise Refusal(f"The API setting {name} must be a number above 0, and at most 86400")
        for name, choices in _CHOICES.items():
            if values.get(name, choices[0]) not in choices:
                raise Refusal(f"The API setting {name} must be one of {', '.join(choices)}")
        if not re.fullmatch(r"[\w-]*", values.get("auth_header", ""), re.ASCII):
            raise Refusal("The API setting auth_header must be a header's name alone, such as X-Api-Key")
        return cls(**values)

    def spell_time(self, moment: datetime) -> str:
        if self.time_format == "unix":
            return str(int(moment.timestamp()))
        return moment.astimezone(UTC).isoformat().replace("+00:00", "Z" if self.time_format == "iso" else "")


@dataclass(frozen=True)
class Api:
    """One API: where it is, who we are to it, and how it behaves."""

    base_url: str
    settings: ApiSettings
    login: str | None = None
    token: str | None = field(default=None, repr=False)

    @property
    def credentials(self) -> dict[str, str]:
        token = (self.token or "").strip()
        if self.login:
            return {"Authorization": "Basic " + base64.b64encode(f"{self.login}:{token}".encode()).decode()}
        if not (token.isascii() and token.isprintable()):
            raise Refusal("The API token has characters that a header cannot carry; paste it again")
        if not token:
            return {}
        return {self.settings.auth_header: token} if self.settings.auth_header else {"Authorization": f"Bearer {token}"}

    @property
    def server(self) -> str:
        """Tells one shop from another, such as its sandbox, without putting the URL in the ledger."""
        parts = urlsplit(self.base_url)
        return hashlib.sha256(f"{parts.hostname}{parts.path.rstrip('/')}".encode()).hexdigest()[:16]

    def url(self, endpoint: str) -> str:
        check_endpoint(endpoint)
        return f"{self.base_url.rstrip('/')}/{endpoint.lstrip('/')}"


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
    """What the ledger calls an endpoint. A key in its query is left out."""
    path = endpoint.lstrip("/")
    if (masked := mask_secrets(path)) != path:  # Each value still needs a watermark of its own.
        return f"{conn_id}:{masked} #{hashlib.sha256(path.encode()).hexdigest()[:8]}"
    return f"{conn_id}:{path}"


def parse_moment(value: str | date | None, name: str) -> datetime | None:
    """A bare date is midnight, and a time without a zone is UTC."""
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
