"""Lets a feed's tasks carry the Slack channel that the feed names, so that the DAG's notifier can find it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

_ATTRIBUTE = "bookshop_route"


@dataclass(frozen=True)
class Route:
    """Where a feed's alerts go.

    :param conn_id: the channel's webhook, if it is not that of the DAG's notifier
    """

    channel: str
    conn_id: str | None = None


def set_route(task: Any, route: Route | None) -> None:
    setattr(task, _ATTRIBUTE, route)


def route_of(task: Any) -> Route | None:
    return getattr(task, _ATTRIBUTE, None)
