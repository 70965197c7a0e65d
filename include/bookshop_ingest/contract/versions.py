"""What a load learns from, and asks of, its versions."""

from __future__ import annotations

from collections.abc import Mapping, MutableMapping
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bookshop_ingest.cells.batches import Mask, Source, mask, without
from bookshop_ingest.cells.column_types import INTEGER_TYPES, TIME_TYPES
from bookshop_ingest.contract.hashes import row_hashes
from bookshop_ingest.contract.mapping import DEFAULT_VERSION, ColumnPlan
from bookshop_ingest.contract.table import Table
from bookshop_ingest.contract.values.converted import Converted

_CLOCKS_DIFFER_BY = timedelta(days=1)
_RECENT_KEYS = 20


class VersionWatch:
    """Watches the versions of one pass over a source, if they are times or integers."""

    def __init__(self, table: Table, plan: ColumnPlan, timezone: str, source: Source) -> None:
        kind = table.columns[plan.version].type.name if plan.version else None
        self.lowest: Any = None
        # The newest records that were read, whatever became of them, each as its version and its key's hash.
        self.recent: list[tuple[Any, int]] = []
        self.has_expected_key = False
        self._name = plan.version if kind in (*TIME_TYPES, *INTEGER_TYPES) else None
        self._is_time = kind in TIME_TYPES
        self._is_watched = source.moves_a_watermark
        self._key = [table.columns[name] for name in plan.key]
        self._zone: tzinfo = ZoneInfo(timezone) if kind == "timestamp" else UTC
        self._unwanted, self._expected = source.unwanted, list(source.expected_hashes)

    @property
    def highest(self) -> Any:
        return self.recent[0][0] if self.recent else None

    @property
    def columns(self) -> list[str]:
        """Those that `observe` looks at, which are none unless the source moves a watermark."""
        return [*(column.name for column in self._key), self._name] if self._name and self._is_watched else []

    def asked_for(self, converted: Mapping[str, Converted], size: int) -> Mask:
        """Which rows have a version that the read asked for."""
        wanted = np.ones(size, bool)
        for start, end in self._unwanted if self._is_time else ():
            moments = self._moments(converted[str(self._name)].values)
            wanted &= ~(mask(pc.greater_equal(moments, self._clock(start))) & mask(pc.less(moments, self._clock(end))))
        return wanted

    def reject_future(self, converted: MutableMapping[str, Converted]) -> None:
        """Reject an `updated_at` that lies in the future, as one mistyped year would win over every later change.

        A version column of another name may well lie ahead, and is left alone.
        """
        if self._is_time and self._name == DEFAULT_VERSION:
            versions = converted[DEFAULT_VERSION]
            limit = self._clock(datetime.now(UTC) + _CLOCKS_DIFFER_BY)
            ahead = mask(pc.greater(self._moments(versions.values), limit))
            converted[DEFAULT_VERSION] = versions.rejecting(ahead, "is more than a day in the future")

    def observe(self, values: Mapping[str, pa.Array], wanted: Mask) -> None:
        """Note a batch's lowest version and newest records, from which the watermark is set."""
        if not self._name or not self._is_watched:
            return
        if self._expected and not self.has_expected_key:
            self.has_expected_key = bool(np.isin(self._expected, row_hashes(self._key, values)).any())
        versions = without(self._moments(values[self._name]) if self._is_time else values[self._name], ~wanted)
        if versions.null_count == len(versions):
            return
        lowest = self._version(pc.min(versions))
        self.lowest = lowest if self.lowest is None else min(lowest, self.lowest)
        newest = pc.top_k_unstable(versions, min(_RECENT_KEYS, len(versions) - versions.null_count))
        keys = row_hashes(self._key, {column.name: values[column.name].take(newest) for column in self._key})
        found = zip(map(self._version, versions.take(newest)), keys.tolist(), strict=True)
        self.recent = sorted([*self.recent, *found], reverse=True)[:_RECENT_KEYS]

    def _version(self, value: pa.Scalar) -> Any:
        return value.as_py().replace(tzinfo=self._zone) if self._is_time else value.as_py()

    def _moments(self, versions: pa.Array) -> pa.Array:
        return versions.cast(pa.timestamp("us"))

    def _clock(self, moment: datetime) -> datetime:
        return moment.astimezone(self._zone).replace(tzinfo=None)
