"""Dates, timestamps and times of day, as days or microseconds."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bookshop_ingest.cells.batches import Cells, FormatRules, ReadContext, Rows, mask, matches, present, without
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
_ISO_ZONED, _ISO_LOCAL = _ISO % (r"(?:Z|[+-]\d\d(?::\d\d)?)", ""), _ISO % ("", "?")
_PARTS = (
    r"(?i)^(?P<day>[^:]*?)(?:(?:T|,? +)"
    r"(?P<clock>\d{1,2}:[\d:.,]+(?:[ \x{202f}]*[ap]\.?m\.?)?) *(?P<zone>[^\d].*)?)?$"
)
_USUAL = r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}([T ]\d\d?:\d\d(:\d\d)?.*)?"
_ZONE = r"( ?[ap]\.?m\.?)?( ?(?:[+-]\d\d:?\d\d|[a-z]{1,5}))?"
# Each is rewritten as a day, a space, and a clock with colons.
_OTHER_LAYOUTS = (
    (rf"(\d{{8}}|\d{{4}}-\d\d-\d\d)[T _-]?(\d\d)(\d\d)(\d\d(?:\.\d+)?){_ZONE}", r"\1 \2:\3:\4\5\6"),
    (rf"(\d{{8}}|\d{{4}}-\d\d-\d\d)[T _-]?(\d\d)(\d\d){_ZONE}", r"\1 \2:\3\4\5"),
    (rf"([^:]*\w[-/., ]+\w+[-/., ]+\d+)(?:,? +|[T_-])(\d\d?)[.-](\d\d)[.-](\d\d(?:\.\d+)?){_ZONE}", r"\1 \2:\3:\4\5\6"),
    (rf"([^:]*\w[-/., ]+\w+[-/., ]+\d+),? +(?:at )?(\d\d?)[.h](\d\d){_ZONE}", r"\1 \2:\3\4\5"),
    (r"([^:]*\d),? +(?:at )?(\d\d?)( ?[ap]\.?m\.?.*)", r"\1 \2:00\3"),
    (r"([^:]*\d)(?:,? at | - |_)(\d\d?:.*)", r"\1 \2"),
    (r"([^:]*[-/.]\d{4}|\d{4}-\d\d-\d\d)[:-](\d\d:\d\d.*)", r"\1 \2"),
    (r"(\d\d?:[\d:.]+(?: ?[ap]\.?m\.?)?),? +([^:]*\d)", r"\2 \1"),
    (r"((?:[a-z]{3} )?[a-z]{3} +\d\d?) (\d\d:\d\d:\d\d(?: \S+)?) (\d{4})", r"\1 \3 \2"),
)
_DAYS_TO_2000 = 10_957
_WHOLE_YEAR = re.compile(r"\d{4}")


@dataclass(frozen=True)
class Times:
    """Reads one column of dates or timestamps."""

    convention: Convention
    zone: ZoneInfo
    rules: Callable[[], FormatRules]
    context: ReadContext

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
        micros = self._iso(cells.text, kind)
        if not micros:
            cells = replace(cells, text=_to_microseconds(cells.text, self.context, self.convention.column))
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
        counts = self._counts(cells.text)
        counted = present(counts)
        text = without(cells.text, counted)
        day, clock, zone = _parts(text)
        days = self._days(day, text, rows)
        clocks = _clocks(clock)
        offsets = each_distinct(zone, partial(offset_microseconds, zone=self.zone), pa.int64())
        wall = Converted(pc.add(pc.multiply(days, DAY), clocks.values), clocks.problems)

        unread = present(text) & ~present(days)
        if unread.any():
            is_number = unread & matches(text, r"[\d.]+") & ~matches(text, r".*\..*\..*")
            remedy = (
                'set time_format to "unix" or "unix_ms"' if self.rules().is_whole_state else "format the cell as a date"
            )
            wall = wall.rejecting(is_number, f"is a number, not a date; {remedy}")
            is_zero = unread & matches(text, r"(\d{4}-(00-\d\d|\d\d-00))\b.*")
            wall = wall.rejecting(is_zero, "is a zero date, which MySQL allows for none; list it in null_values=")
            wall = wall.rejecting(unread & ~is_number & ~is_zero, "is not a date")
        for bad, reason in offsets.problems:
            wall = wall.rejecting(bad, reason)
        if not counted.any():
            return wall, offsets.values
        seconds = each_distinct(counts, _unix_microseconds, pa.int64())
        merged = Converted(pc.coalesce(seconds.values, wall.values), [*wall.problems, *seconds.problems])
        return merged, pc.if_else(counted, 0, offsets.values)

    def _counts(self, text: pa.Array) -> pa.Array:
        """The values that count from 1970, as seconds. .NET writes milliseconds, and an idle offset."""
        counts = pc.struct_field(pc.extract_regex(text, r"^/Date\((?P<count>-?\d{1,15})(?:[+-]\d{4})?\)/$"), 0)
        counts = pc.binary_join_element_wise(counts, "e-3", "")
        if unit := self.rules().time_unit:
            digits, exponent = (12, "") if unit == "s" else (15, "e-3")
            plain = without(text, ~matches(text, rf"-?\d{{1,{digits}}}(\.\d+)?"))
            counts = pc.coalesce(counts, pc.binary_join_element_wise(plain, exponent, ""))
        return counts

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
        days = [each.get(self.convention.way) for each in readings]
        spelt = zip(encoded.dictionary.to_pylist(), days, strict=True)
        if any(day is not None and day < _DAYS_TO_2000 and not _WHOLE_YEAR.search(text) for text, day in spelt):
            self.context.note(f"{self.convention.column}: the years 50 to 99 were read as 1950 to 1999")
        return pa.array(days, pa.int64()).take(encoded.indices)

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


def _parts(text: pa.Array) -> list[pa.Array]:
    """The day, the clock and the zone of each value."""
    if not (matches(text, _USUAL) == present(text)).all():
        for pattern, rewritten in _OTHER_LAYOUTS:
            text = pc.replace_substring_regex(text, f"(?i)^{pattern}$", rewritten)
    return list(pc.extract_regex(text, _PARTS).flatten())


def _to_microseconds(text: pa.Array, context: ReadContext, column: str) -> pa.Array:
    """.NET writes seven decimals of a second, and Go nine, but PostgreSQL keeps six."""
    if not mask(pc.match_substring_regex(text, r":\d\d[.,]\d{7}")).any():
        return text
    if mask(pc.match_substring_regex(text, r":\d\d[.,]\d{6}0*[1-9]")).any():
        context.note(f"{column}: times were cut to microseconds")
    return pc.replace_substring_regex(text, r"(:\d\d[.,]\d{6})\d+", r"\1")


def _depends_on_order(readings: Mapping[str, int]) -> bool:
    return len(set(readings.values())) > 1 or readings.get("dmy") != readings.get("mdy") or len(readings) == 1


def to_time(cells: Cells, rows: Rows, *, precision: int, context: ReadContext, column: str) -> Converted:
    micros = _within_precision(_clocks(_to_microseconds(cells.text, context, column)), precision)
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
    if not _FIRST <= micros <= _LAST:
        raise BadValue("is too far from 1970; check time_format")
    return int(micros)


def _numbers(values: pa.Array) -> Rows:
    return np.asarray(values.fill_null(0).to_numpy())
