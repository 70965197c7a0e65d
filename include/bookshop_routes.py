"""The channel that a feed names for its own alerts, as its tasks carry it to the DAG's notifier."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

_ATTRIBUTE = "bookshop_route"


@dataclass(frozen=True)
class Route:
    """:param conn_id: the channel's webhook, if it is not that of the DAG's notifier"""

    channel: str
    conn_id: str | None = None


def set_route(task: Any, route: Route | None) -> None:
    setattr(task, _ATTRIBUTE, route)


def route_of(task: Any) -> Route | None:
    return getattr(task, _ATTRIBUTE, None)
