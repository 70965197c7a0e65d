"""The TLS that a MySQL connection's extras ask for, under the names of both drivers of Airflow's MySQL provider."""

from __future__ import annotations

import json
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Self

from bookshop_ingest.common.errors import Refusal

_FILES = ("ca", "capath", "cert", "key", "cipher")


class Protection(IntEnum):
    """MySQL's values of `ssl_mode`, from the weakest to the strongest."""

    DISABLED = 0
    PREFERRED = 1
    REQUIRED = 2
    VERIFY_CA = 3
    VERIFY_IDENTITY = 4


@dataclass(frozen=True)
class Tls:
    """How a connection is to be protected.

    :param settings: the authority, the client's certificate and the ciphers, named as in the extra `ssl`
    """

    protection: Protection
    settings: Mapping[str, Any]

    @classmethod
    def of(cls, extras: Mapping[str, Any]) -> Self:
        """Where the extras ask for different degrees of protection, the strongest holds."""
        given = _as_object(extras.get("ssl"))
        settings = {name: value for name in _FILES if (value := extras.get(f"ssl_{name}") or (given or {}).get(name))}
        mode = _named_mode(extras)
        checks = [Protection.DISABLED]
        if _is_on(extras.get("ssl_verify_cert")) or _is_on((given or {}).get("verify_mode")):
            checks.append(Protection.VERIFY_CA)
        if _is_on(extras.get("ssl_verify_identity")) or _is_on((given or {}).get("check_hostname")):
            checks.append(Protection.VERIFY_IDENTITY)
        if mode is Protection.DISABLED or _is_on(extras.get("ssl_disabled")):
            if max(*checks, mode or Protection.DISABLED) > Protection.PREFERRED:
                raise Refusal("The connection's extras both turn TLS off and ask for it; leave out one of them")
            return cls(Protection.DISABLED, {})
        if "ca" in settings or "capath" in settings:
            checks.append(Protection.VERIFY_CA)
        if given is not None or settings:
            checks.append(Protection.REQUIRED)
        return cls(max(*checks, mode or Protection.PREFERRED), settings)

    def context(self) -> ssl.SSLContext | None:
        if self.protection is Protection.DISABLED:
            return None
        context, settings = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), self.settings
        try:
            if self.protection < Protection.VERIFY_CA:
                context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            elif "ca" in settings or "capath" in settings:
                context.load_verify_locations(settings.get("ca"), settings.get("capath"))
                context.check_hostname = self.protection is Protection.VERIFY_IDENTITY
            else:
                # Anyone can get a certificate from a public authority, so here the host's name is always checked.
                context.load_default_certs()
            if "cert" in settings:
                context.load_cert_chain(settings["cert"], settings.get("key"))
            if "cipher" in settings:
                context.set_ciphers(settings["cipher"])
        except OSError as error:
            raise Refusal(
                "The connection's TLS files or ciphers cannot be used; check its extras", str(error)
            ) from None
        return context


def _as_object(extra: Any) -> Mapping[str, Any] | None:
    """The extra `ssl`, which a URI gives as text, or None if it asks for nothing."""
    try:
        value = json.loads(extra) if extra and isinstance(extra, str) else extra
        return {} if value is True else dict(value) if value else None
    except (TypeError, ValueError):
        raise Refusal('The extra ssl must be an object, as in {"ca": "/path/ca.pem"}; correct it') from None


def _named_mode(extras: Mapping[str, Any]) -> Protection | None:
    name = str(extras.get("ssl_mode") or "").upper()
    if name and name not in Protection.__members__:
        raise Refusal(f"The extra ssl_mode is unknown; use one of {', '.join(Protection.__members__)}")
    return Protection[name] if name else None


def _is_on(value: Any) -> bool:
    return bool(value) and str(value).lower() not in ("false", "0", "no", "none")
