"""The table `bookshop_meta.audit_events`, where events wait until they are delivered."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timedelta

from psycopg.types.json import Jsonb

from bookshop_ingest import Connection
from bookshop_plugins.audit.events import Event

KEPT = timedelta(days=30)
LEASE = timedelta(seconds=30)


def add(connection: Connection, events: Sequence[Event], *, delay: float = 0) -> None:
    """Store events once each. The listener's report of a failure replaces the sweep's, which has no error."""
    connection.execute(
        """
        insert into bookshop_meta.audit_events as stored (event_id, event, next_attempt_at)
        select (event ->> 'event_id')::uuid, event, now() + make_interval(secs => %s)
        from jsonb_array_elements(%s) as event
        on conflict (event_id) do update set event = excluded.event, next_attempt_at = excluded.next_attempt_at
        where stored.state = 'pending' and stored.event ->> 'error' is null and excluded.event ->> 'error' is not null
        """,
        [delay, Jsonb(list({event["event_id"]: event for event in events}.values()))],
    )


def due(connection: Connection, limit: int) -> list[Event]:
    rows = connection.execute(
        """
        select event from bookshop_meta.audit_events
        where state = 'pending' and next_attempt_at <= now() order by position limit %s
        """,
        [limit],
    )
    return [event for (event,) in rows]


def settle(connection: Connection, event_ids: Sequence[str], state: str, error: str | None = None) -> None:
    """Give events their final state, which is `delivered` or `set_aside`."""
    connection.execute(
        """
        update bookshop_meta.audit_events
        set state = %s, settled_at = now(), attempts = attempts + 1, last_error = %s
        where event_id = any(%s::uuid[])
        """,
        [state, error, list(event_ids)],
    )


def postpone(connection: Connection, event_id: str, error: str) -> None:
    """Put off an event's next attempt, so that one which upsets the service blocks no others.

    The delay doubles at each attempt, up to ten minutes.
    """
    connection.execute(
        """
        update bookshop_meta.audit_events
        set attempts = attempts + 1, last_error = %s,
            next_attempt_at = now() + make_interval(secs => least(2 ^ least(attempts + 1, 10), 600))
        where event_id = %s
        """,
        [error, event_id],
    )


def prune(connection: Connection) -> None:
    connection.execute(
        "delete from bookshop_meta.audit_events where state = 'delivered' and settled_at < now() - %s", [KEPT]
    )


def take_lease(connection: Connection, holder: str) -> bool:
    """Become or remain the one API server that sweeps and relays. Returns whether `holder` has the lease.

    The lease is a row, because a session's lock does not survive a connection pooler.
    """
    return bool(
        connection.execute(
            """
            insert into bookshop_meta.audit_relay as relay (holder, held_until) values (%s, now() + %s)
            on conflict (only_row) do update set holder = excluded.holder, held_until = excluded.held_until
            where relay.holder = excluded.holder or relay.held_until < now()
            """,
            [holder, LEASE],
        ).rowcount
    )


def give_up_lease(connection: Connection, holder: str) -> None:
    connection.execute("update bookshop_meta.audit_relay set held_until = '-infinity' where holder = %s", [holder])


def swept_until(connection: Connection) -> datetime | None:
    [(moment,)] = connection.execute("select swept_until from bookshop_meta.audit_relay")
    return moment if isinstance(moment, datetime) else None


def mark_swept(connection: Connection, moment: datetime) -> None:
    connection.execute("update bookshop_meta.audit_relay set swept_until = %s", [moment])
