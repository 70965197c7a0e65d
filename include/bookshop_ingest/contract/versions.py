"""What a load learns from, and asks of, a version that is a time."""

from __future__ import annotations

from collections.abc import Mapping, MutableMapping, Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bookshop_ingest.batches import Mask, mask, without
from bookshop_ingest.contract.mapping import DEFAULT_VERSION, Plan
from bookshop_ingest.contract.table import TIME_TYPES, Table
from bookshop_ingest.contract.values.converted import Converted

_CLOCKS_DIFFER_BY = timedelta(days=1)


class VersionWatch:
    """Watches the versions of one pass over a source. It does nothing unless they are times.

    :param unwanted: ranges of versions to pass over
    """

    def __init__(self, table: Table, plan: Plan, timezone: str, unwanted: Sequence[tuple[datetime, datetime]]) -> None:
        kind = table.columns[plan.version].type.name if plan.version else None
        self.highest: datetime | None = None
        self.newest_key: list[str] | None = None
        self._newest_accepted: datetime | None = None
        self._name = plan.version if kind in TIME_TYPES else None
        self._key = plan.key
        self._zone: tzinfo = ZoneInfo(timezone) if kind == "timestamp" else UTC
        self._unwanted = unwanted

    def asked_for(self, converted: Mapping[str, Converted], size: int) -> Mask:
        wanted = np.ones(size, bool)
        for start, end in self._unwanted if self._name else ():
            moments = self._moments(converted[str(self._name)].values)
            wanted &= ~(mask(pc.greater_equal(moments, self._clock(start))) & mask(pc.less(moments, self._clock(end))))
        return wanted

    def reject_future(self, converted: MutableMapping[str, Converted]) -> None:
        """One mistyped year would win over every later change. Another version column may well lie ahead."""
        if self._name == DEFAULT_VERSION:
            versions = converted[DEFAULT_VERSION]
            limit = self._clock(datetime.now(UTC) + _CLOCKS_DIFFER_BY)
            ahead = mask(pc.greater(self._moments(versions.values), limit))
            converted[DEFAULT_VERSION] = versions.rejecting(ahead, "is more than a day in the future")

    def observe(self, values: Mapping[str, pa.Array], wanted: Mask, accepted: Mask) -> None:
        """Keep the highest version read, and the key of the newest row that was accepted."""
        if not self._name:
            return
        moments = self._moments(values[self._name])
        if highest := pc.max(without(moments, ~wanted)).as_py():
            highest = highest.replace(tzinfo=self._zone)
            self.highest = max(highest, self.highest or highest)
        candidates = without(moments, ~accepted)
        newest = pc.max(candidates)
        if newest.is_valid and newest.as_py() >= (self._newest_accepted or datetime.min):
            index = pc.index(candidates, newest).as_py()
            self._newest_accepted = newest.as_py()
            self.newest_key = [str(values[name][index].as_py()) for name in self._key]

    def _moments(self, versions: pa.Array) -> pa.Array:
        return versions.cast(pa.timestamp("us"))

    def _clock(self, moment: datetime) -> datetime:
        return moment.astimezone(self._zone).replace(tzinfo=None)
