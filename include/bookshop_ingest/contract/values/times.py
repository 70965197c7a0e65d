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

from bookshop_ingest.cells.batches import (
    Cells,
    FormatRules,
    ReadContext,
    Rows,
    mask,
    matches,
    present,
    text_bytes,
    without,
)
from bookshop_ingest.contract.values.conventions import Convention
from bookshop_ingest.contract.values.converted import BadValue, Converted, convert_each_distinct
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
_USUAL_LAYOUT = r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}([T ]\d\d?:\d\d(:\d\d)?.*)?"
_ZONE = r"( ?[ap]\.?m\.?)?( ?(?:[+-]\d\d:?\d\d|[a-z]{1,5}))?"
# Each pair matches a less usual layout, and rewrites it as a date, a space, and a time with colons.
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
class TimeReader:
    """Reads one column of dates or timestamps."""

    convention: Convention
    zone: ZoneInfo
    rules: Callable[[], FormatRules]
    context: ReadContext

    def to_date(self, cells: Cells, rows: Rows) -> Converted:
        with suppress(pa.ArrowInvalid):  # The fast path: Arrow's cast takes only real days, written as YYYY-MM-DD.
            days = cells.text.cast(pa.date32())
            if (pc.min(days.cast(pa.int32())).as_py() or 0) >= _FIRST // DAY:
                return Converted(days)
        wall, _ = self._parse(cells, rows)
        micros = _to_numpy(wall.values)
        days = pa.array((micros // DAY).astype(np.int32), pa.date32(), mask=~present(wall.values))
        return Converted(days, wall.problems).rejecting(
            micros % DAY != 0, "has a time of day, but the column is a date"
        )

    def to_timestamp(self, cells: Cells, rows: Rows, *, kind: pa.DataType, precision: int) -> Converted:
        micros = self._parse_iso(cells.text, kind)
        if not micros:
            cells = replace(cells, text=_truncated_to_microseconds(cells.text, self.context, self.convention.column))
            micros = self._parse_iso(cells.text, kind) or self._apply_zone(*self._parse(cells, rows), kind)
        micros = _within_precision(micros, precision)
        return Converted(micros.values.cast(kind), micros.problems)

    def _parse_iso(self, text: pa.Array, kind: pa.DataType) -> Converted | None:
        """Convert a batch quickly if all its values are ISO 8601, all with an offset or all without. Else None."""
        for pattern, written_as in ((_ISO_ZONED, INSTANT), (_ISO_LOCAL, WALL_CLOCK)):
            if matches(text.slice(0, 1), pattern)[0] or not text[0].is_valid:
                with suppress(pa.ArrowInvalid):
                    if _differ_only_in_digits(text) or matches(text, pattern).sum() == len(text) - text.null_count:
                        micros = Converted(text.cast(written_as).cast(pa.int64()))
                        if written_as == kind or self.zone.key == "UTC":
                            return micros
                        offsets = pa.array(
                            np.zeros(len(text), np.int64), mask=np.full(len(text), written_as != INSTANT)
                        )
                        return self._apply_zone(micros, offsets, kind)
        return None

    def _parse(self, cells: Cells, rows: Rows) -> tuple[Converted, pa.Array]:
        """Return each value's date and time as written, in microseconds, and its offset from UTC if it states one."""
        unix_seconds = self._unix_seconds(cells.text)
        is_unix_time = present(unix_seconds)
        text = without(cells.text, is_unix_time)
        day, clock, zone = _parts(text)
        days = self._days(day, text, rows)
        clocks = _clocks(clock)
        offsets = convert_each_distinct(zone, partial(offset_microseconds, zone=self.zone), pa.int64())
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
        if not is_unix_time.any():
            return wall, offsets.values
        seconds = convert_each_distinct(unix_seconds, _unix_microseconds, pa.int64())
        merged = Converted(pc.coalesce(seconds.values, wall.values), [*wall.problems, *seconds.problems])
        return merged, pc.if_else(is_unix_time, 0, offsets.values)

    def _unix_seconds(self, text: pa.Array) -> pa.Array:
        """Each Unix time as text that counts seconds, and null for any other value.

        .NET writes `/Date(1700000000000+0100)/`, in milliseconds and with an offset that does not affect the instant.
        """
        unix_seconds = pc.struct_field(pc.extract_regex(text, r"^/Date\((?P<count>-?\d{1,15})(?:[+-]\d{4})?\)/$"), 0)
        unix_seconds = pc.binary_join_element_wise(unix_seconds, "e-3", "")
        if unit := self.rules().time_unit:
            digits, exponent = (12, "") if unit == "s" else (15, "e-3")
            plain = without(text, ~matches(text, rf"-?\d{{1,{digits}}}(\.\d+)?"))
            unix_seconds = pc.coalesce(unix_seconds, pc.binary_join_element_wise(plain, exponent, ""))
        return unix_seconds

    def _days(self, day: pa.Array, text: pa.Array, rows: Rows) -> pa.Array:
        """Convert dates to days since 1970, and let the convention learn the column's date order from them."""
        encoded = day.dictionary_encode()
        read = partial(day_readings, year_may_lead=self.convention.declared == "ymd")
        readings = [read(value) if len(value) < 40 else {} for value in encoded.dictionary.to_pylist()]
        # Values such as 01/01/2026 and 31 Jan 2026 say nothing about the order.
        order_dependent = [each if _depends_on_order(each) else {} for each in readings]
        if any(order_dependent):
            fits = {
                order: mask(pa.array([order in each for each in order_dependent]).take(encoded.indices))
                for order in ORDERS
            }
            self.convention.observe(text, rows, fits)
        days = [each.get(self.convention.way) for each in readings]
        texts_and_days = zip(encoded.dictionary.to_pylist(), days, strict=True)
        if any(
            day is not None and day < _DAYS_TO_2000 and not _WHOLE_YEAR.search(text) for text, day in texts_and_days
        ):
            self.context.note_on_cells(f"{self.convention.column}: the years 50 to 99 were read as 1950 to 1999")
        return pa.array(days, pa.int64()).take(encoded.indices)

    def _apply_zone(self, wall: Converted, offsets: pa.Array, kind: pa.DataType) -> Converted:
        """Shift times to UTC for a `timestamptz` column, or to the load's zone for a `timestamp` column."""
        stated, micros = present(offsets), _to_numpy(wall.values) - _to_numpy(offsets)
        valid = present(wall.values)
        outside = valid & ((micros < _FIRST) | (micros >= _LAST + DAY))
        needs_zone = valid & (~stated if kind == INSTANT else stated)
        is_ambiguous = np.zeros(len(micros), bool)
        if self.zone.key != "UTC" and needs_zone.any():
            # Since the 1970s, clocks have changed only on a whole minute, so one look-up serves each minute.
            minutes, positions = np.unique(
                micros[needs_zone].clip(_FIRST + DAY, _LAST - DAY) // (60 * SECOND), return_inverse=True
            )
            shifts = np.array([self._zone_shifts(minute, kind) for minute in minutes.tolist()])[positions]
            micros[needs_zone] += shifts[:, 0]
            is_ambiguous[needs_zone] = shifts[:, 0] != shifts[:, 1]
        placed = Converted(pa.array(micros, mask=~valid), wall.problems).rejecting(outside, "is not a date")
        return placed.rejecting(
            is_ambiguous, f"is skipped or repeated by a clock change in {self.zone.key}; add its offset"
        )

    def _zone_shifts(self, minute: int, kind: pa.DataType) -> list[int]:
        """The microseconds to add to a time, for each of its two readings. They differ only during a clock change."""
        moment = _EPOCH + timedelta(minutes=minute)
        if kind == WALL_CLOCK:
            local = moment.replace(tzinfo=UTC).astimezone(self.zone).replace(tzinfo=None)
            return [(local - moment) // _MICROSECOND] * 2
        return [-(self.zone.utcoffset(moment.replace(fold=fold)) or timedelta()) // _MICROSECOND for fold in (0, 1)]


def _differ_only_in_digits(text: pa.Array) -> bool:
    """Whether all values are laid out as the first, and start as it does. That is far quicker than a pattern."""
    lengths = pc.min_max(pc.binary_length(text)).as_py()
    if text.null_count or lengths["min"] != lengths["max"]:
        return False
    characters = np.frombuffer(text_bytes(text), np.uint8).reshape(len(text), -1)
    layouts = characters * (characters - ord("0") > 9)
    return bool((layouts == layouts[0]).all() and (characters[:, 0] == characters[0, 0]).all())


def _parts(text: pa.Array) -> list[pa.Array]:
    """The day, the clock and the zone of each value."""
    if not (matches(text, _USUAL_LAYOUT) == present(text)).all():
        for pattern, rewritten in _OTHER_LAYOUTS:
            text = pc.replace_substring_regex(text, f"(?i)^{pattern}$", rewritten)
    return list(pc.extract_regex(text, _PARTS).flatten())


def _truncated_to_microseconds(text: pa.Array, context: ReadContext, column: str) -> pa.Array:
    """Cut seconds to the six decimals that PostgreSQL keeps. .NET writes seven, and Go writes nine."""
    if not mask(pc.match_substring_regex(text, r":\d\d[.,]\d{7}")).any():
        return text
    if mask(pc.match_substring_regex(text, r":\d\d[.,]\d{6}0*[1-9]")).any():
        context.note_on_cells(f"{column}: times were cut to microseconds")
    return pc.replace_substring_regex(text, r"(:\d\d[.,]\d{6})\d+", r"\1")


def _depends_on_order(readings: Mapping[str, int]) -> bool:
    return len(set(readings.values())) > 1 or readings.get("dmy") != readings.get("mdy") or len(readings) == 1


def to_time(cells: Cells, rows: Rows, *, precision: int, context: ReadContext, column: str) -> Converted:
    micros = _within_precision(_clocks(_truncated_to_microseconds(cells.text, context, column)), precision)
    return Converted(micros.values.cast(pa.time64("us")), micros.problems)


def _clocks(text: pa.Array) -> Converted:
    if (matches(text, r"([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d{1,6})?)?") == present(text)).all():
        return Converted(pc.binary_join_element_wise("1970-01-01T", text, "").cast(WALL_CLOCK).cast(pa.int64()))
    return convert_each_distinct(text, clock_microseconds, pa.int64())


def _within_precision(micros: Converted, precision: int) -> Converted:
    if precision >= 6:
        return micros
    finer = _to_numpy(micros.values) % 10 ** (6 - precision) != 0
    return micros.rejecting(finer, f"has more than {precision} decimal places in its seconds")


def _unix_microseconds(text: str) -> int:
    micros = Decimal(text).scaleb(6)
    if not _FIRST <= micros <= _LAST:
        raise BadValue("is too far from 1970; check time_format")
    return int(micros)


def _to_numpy(values: pa.Array) -> Rows:
    return np.asarray(values.fill_null(0).to_numpy())
