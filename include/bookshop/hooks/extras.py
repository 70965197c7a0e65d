"""Reading a connection's extras."""

from __future__ import annotations


def extra_as_bool(extra: object, *, default: bool) -> bool:
    """Read a connection's extra as a boolean. It may be text, as the extras of a connection URI are."""
    return default if extra in (None, "") else str(extra).lower() not in ("false", "0")
