"""The records behind one endpoint, in the order in which they last changed."""

from __future__ import annotations

import threading
from bisect import bisect_left, insort
from collections.abc import Iterable
from datetime import datetime
from typing import Any, NamedTuple

import msgspec

_encode = msgspec.json.Encoder(decimal_format="number").encode


class Entry(NamedTuple):
    updated: float
    key: str
    region: str | None
    json: bytes


class Collection:
    """Records that can be changed, and read a page at a time.

    :param key: the field that tells records apart. Each also has `updated_at`, a datetime.
    """

    def __init__(self, key: str, records: Iterable[dict[str, Any]] = ()) -> None:
        self._key = key
        self._lock = threading.Lock()
        self._by_key = {entry.key: entry for entry in map(self._entry, records)}
        self._entries = sorted(self._by_key.values())

    def put(self, record: dict[str, Any]) -> None:
        entry = self._entry(record)
        with self._lock:
            if old := self._by_key.get(entry.key):
                del self._entries[bisect_left(self._entries, old)]
            insort(self._entries, entry)
            self._by_key[entry.key] = entry

    def page(
        self,
        since: datetime | None = None,
        until: datetime | None = None,
        region: str | None = None,
        *,
        after: tuple[float, str] | None = None,
        offset: int = 0,
        limit: int | None = None,
    ) -> tuple[list[Entry], int, bool]:
        """Some entries of a range, the range's total, and whether more follow."""
        with self._lock:
            entries = [entry for entry in self._entries if entry.region == region] if region else self._entries
            first = bisect_left(entries, (since.timestamp(),)) if since else 0
            end = bisect_left(entries, (until.timestamp(),)) if until else len(entries)
            start = max(first, bisect_left(entries, (after[0], after[1] + "\0"))) if after else first + offset
            stop = min(start + limit, end) if limit else end
            return entries[start:stop], max(end - first, 0), stop < end

    def _entry(self, record: dict[str, Any]) -> Entry:
        return Entry(record["updated_at"].timestamp(), str(record[self._key]), record.get("region"), _encode(record))
