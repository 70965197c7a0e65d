"""Dates, timestamps and times of day, as days or microseconds."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bookshop_ingest.batches import Cells, FormatRules, Rows, mask, matches, present, without
from bookshop_ingest.contract.values.conventions import Convention
from bookshop_ingest.contract.values.converted import BadValue, Converted, each_distinct
from bookshop_ingest.contract.values.dates import (
    DAY,
    ORDERS,
    SECOND,
    clock_microseconds,
    day_readings,
    offset_microseconds,
)

INSTANT = pa.timestamp("us", "UTC")
WALL_CLOCK = pa.timestamp("us")

_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)
_FIRST, _LAST = ((datetime(*day) - _EPOCH) // _MICROSECOND for day in ((1, 1, 1), (9999, 12, 31)))
_ISO = r"[12]\d{3}-\d\d-\d\d(?:[T ]\d\d:\d\d:\d\d(?:\.\d{1,6})?%s)%s"
_ISO_ZONED, _ISO_LOCAL = _ISO % (r"(?:Z|[+-]\d\d:\d\d)", ""), _ISO % ("", "?")
_PARTS = (
    r"(?i)^(?P<day>[^:]*?)(?:(?:T|,? +)"
    r"(?P<clock>\d{1,2}:[\d:.,]+(?:[ \x{202f}]*[ap]\.?m\.?)?) *(?P<zone>[^\d].*)?)?$"
)


@dataclass(frozen=True)
class Times:
    """Reads one column of dates or timestamps."""

    convention: Convention
    zone: ZoneInfo
    rules: Callable[[], FormatRules]

    def to_date(self, cells: Cells, rows: Rows) -> Converted:
        with suppress(pa.ArrowInvalid):  # Arrow takes only real days, spelt YYYY-MM-DD.
            days = cells.text.cast(pa.date32())
            if (pc.min(days.cast(pa.int32())).as_py() or 0) >= _FIRST // DAY:
                return Converted(days)
        wall, _ = self._read(cells, rows)
        micros = _numbers(wall.values)
        days = pa.array((micros // DAY).astype(np.int32), pa.date32(), mask=~present(wall.values))
        return Converted(days, wall.problems).rejecting(
            micros % DAY != 0, "has a time of day, but the column is a date"
        )

    def to_timestamp(self, cells: Cells, rows: Rows, *, kind: pa.DataType, precision: int) -> Converted:
        micros = self._iso(cells.text, kind) or self._place(*self._read(cells, rows), kind)
        micros = _within_precision(micros, precision)
        return Converted(micros.values.cast(kind), micros.problems)

    def _iso(self, text: pa.Array, kind: pa.DataType) -> Converted | None:
        """The quick way, for a batch that is all ISO 8601 and spelt alike."""
        for pattern, spelt in ((_ISO_ZONED, INSTANT), (_ISO_LOCAL, WALL_CLOCK)):
            if matches(text.slice(0, 1), pattern)[0] or not text[0].is_valid:
                with suppress(pa.ArrowInvalid):
                    if matches(text, pattern).sum() == len(text) - text.null_count:
                        micros = Converted(text.cast(spelt).cast(pa.int64()))
                        if spelt == kind or self.zone.key == "UTC":
                            return micros
                        offsets = pa.array(np.zeros(len(text), np.int64), mask=np.full(len(text), spelt != INSTANT))
                        return self._place(micros, offsets, kind)
        return None

    def _read(self, cells: Cells, rows: Rows) -> tuple[Converted, pa.Array]:
        """Each value's wall clock, and its offset from UTC where it states one."""
        counted = matches(cells.text, r"-?\d{1,12}(\.\d+)?") if self.rules().time_unit else np.zeros(len(rows), bool)
        text = without(cells.text, counted)
        parts = pc.extract_regex(text, _PARTS)
        day, clock, zone = parts.flatten()
        days = self._days(day, text, rows)
        clocks = _clocks(clock)
        offsets = each_distinct(zone, offset_microseconds, pa.int64())
        wall = Converted(pc.add(pc.multiply(days, DAY), clocks.values), clocks.problems)

        unread = present(text) & ~present(days)
        if unread.any():
            is_number = unread & matches(text, r"[\d.]+") & ~matches(text, r".*\..*\..*")
            wall = wall.rejecting(is_number, "is a number, not a date; format the cell as a date")
            wall = wall.rejecting(unread & ~is_number, "is not a date")
        for bad, reason in offsets.problems:
            wall = wall.rejecting(bad, reason)
        if not counted.any():
            return wall, offsets.values
        seconds = each_distinct(without(cells.text, ~counted), _unix_microseconds, pa.int64())
        merged = Converted(pc.coalesce(seconds.values, wall.values), [*wall.problems, *seconds.problems])
        return merged, pc.if_else(counted, 0, offsets.values)

    def _days(self, day: pa.Array, text: pa.Array, rows: Rows) -> pa.Array:
        encoded = day.dictionary_encode()
        read = partial(day_readings, year_may_lead=self.convention.declared == "ymd")
        readings = [read(value) if len(value) < 40 else {} for value in encoded.dictionary.to_pylist()]
        # Values such as 01/01/2026 and 31 Jan 2026 say nothing about the order.
        telling = [each if _depends_on_order(each) else {} for each in readings]
        if any(telling):
            fits = {
                order: mask(pa.array([order in each for each in telling]).take(encoded.indices)) for order in ORDERS
            }
            self.convention.observe(text, rows, fits)
        return pa.array([each.get(self.convention.way) for each in readings], pa.int64()).take(encoded.indices)

    def _place(self, wall: Converted, offsets: pa.Array, kind: pa.DataType) -> Converted:
        """Instants for `timestamptz`; for `timestamp`, the wall clock in the load's zone."""
        stated, micros = present(offsets), _numbers(wall.values) - _numbers(offsets)
        valid = present(wall.values)
        outside = valid & ((micros < _FIRST) | (micros >= _LAST + DAY))
        needs_zone = valid & (~stated if kind == INSTANT else stated)
        unclear = np.zeros(len(micros), bool)
        if self.zone.key != "UTC" and needs_zone.any():
            # Zones have changed only on the minute since the 1970s.
            minutes, positions = np.unique(
                micros[needs_zone].clip(_FIRST + DAY, _LAST - DAY) // (60 * SECOND), return_inverse=True
            )
            shifts = np.array([self._shifts(minute, kind) for minute in minutes.tolist()])[positions]
            micros[needs_zone] += shifts[:, 0]
            unclear[needs_zone] = shifts[:, 0] != shifts[:, 1]
        placed = Converted(pa.array(micros, mask=~valid), wall.problems).rejecting(outside, "is not a date")
        return placed.rejecting(unclear, f"is skipped or repeated by a clock change in {self.zone.key}; add its offset")

    def _shifts(self, minute: int, kind: pa.DataType) -> list[int]:
        moment = _EPOCH + timedelta(minutes=minute)
        if kind == WALL_CLOCK:
            local = moment.replace(tzinfo=UTC).astimezone(self.zone).replace(tzinfo=None)
            return [(local - moment) // _MICROSECOND] * 2
        return [-(self.zone.utcoffset(moment.replace(fold=fold)) or timedelta()) // _MICROSECOND for fold in (0, 1)]


def _depends_on_order(readings: Mapping[str, int]) -> bool:
    return len(set(readings.values())) > 1 or readings.get("dmy") != readings.get("mdy") or len(readings) == 1


def to_time(cells: Cells, rows: Rows, *, precision: int) -> Converted:
    micros = _within_precision(_clocks(cells.text), precision)
    return Converted(micros.values.cast(pa.time64("us")), micros.problems)


def _clocks(text: pa.Array) -> Converted:
    if (matches(text, r"([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d{1,6})?)?") == present(text)).all():
        return Converted(pc.binary_join_element_wise("1970-01-01T", text, "").cast(WALL_CLOCK).cast(pa.int64()))
    return each_distinct(text, clock_microseconds, pa.int64())


def _within_precision(micros: Converted, precision: int) -> Converted:
    if precision >= 6:
        return micros
    finer = _numbers(micros.values) % 10 ** (6 - precision) != 0
    return micros.rejecting(finer, f"has more than {precision} decimal places in its seconds")


def _unix_microseconds(text: str) -> int:
    micros = Decimal(text).scaleb(6)
    if micros != int(micros) or not _FIRST <= micros <= _LAST:
        raise BadValue("is not a time in seconds since 1970")
    return int(micros)


def _numbers(values: pa.Array) -> Rows:
    return np.asarray(values.fill_null(0).to_numpy())
