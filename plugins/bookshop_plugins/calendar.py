"""A timetable that runs on the days when the shop is open."""

from __future__ import annotations

from collections.abc import Container, Iterable
from datetime import date, datetime, time, timedelta
from functools import cached_property
from typing import Any
from zoneinfo import ZoneInfo

import pendulum
from airflow.exceptions import AirflowTimetableInvalid
from airflow.timetables.base import DagRunInfo, DataInterval, TimeRestriction, Timetable

WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
# This leaves the scheduler time to start a first run that has just become due.
_GRACE = timedelta(hours=1)


class BookshopTradingCalendar(Timetable):
    """One run on each open day. Its interval reaches back to the run before, over any closed days.

    A time that a clock change skips runs once the clocks have moved; one that it repeats runs once, the first time.

    :param at: the time of day, such as `"02:00"`
    :param closed: weekdays by name, or by number with Monday as 0
    :param country: whose public holidays are closed days, as an ISO code such as `GB` or `GB-SCT`
    """

    def __init__(
        self,
        *,
        at: str | time = "02:00",
        timezone: str = "UTC",
        closed: Iterable[str | int] = (),
        country: str | None = None,
    ) -> None:
        try:
            self.at = time.fromisoformat(at) if isinstance(at, str) else at
            self.zone = ZoneInfo(timezone)
        except (ValueError, KeyError):
            raise AirflowTimetableInvalid(
                f"Cannot read at={at!r} and timezone={timezone!r}; write them as 02:00 and Europe/London"
            ) from None
        self.closed = sorted(set(map(_weekday, [closed] if isinstance(closed, str) else closed)))
        self.country = country
        if len(self.closed) == len(WEEKDAYS):
            raise AirflowTimetableInvalid("closed= names every weekday, so the DAG would never run")
        exceptions = [f"{WEEKDAYS[day].title()}s" for day in self.closed] + ([f"{country} holidays"] if country else [])
        self.description = f"At {self.summary}" + (f", except {', '.join(exceptions)}" if exceptions else "")

    @property
    def summary(self) -> str:
        return f"{self.at:%H:%M} {self.zone.key} on trading days"

    def serialize(self) -> dict[str, Any]:
        return {"at": self.at.isoformat(), "timezone": self.zone.key, "closed": self.closed, "country": self.country}

    @classmethod
    def deserialize(cls, data: dict[str, Any]) -> BookshopTradingCalendar:
        return cls(**data)

    def validate(self) -> None:
        try:
            _ = self._holidays
        except NotImplementedError:
            raise AirflowTimetableInvalid(f"country={self.country!r} is unknown; use an ISO code such as GB") from None

    def infer_manual_data_interval(self, *, run_after: pendulum.DateTime) -> DataInterval:
        """A manual run gets the last interval that had ended when it was triggered."""
        end = self._nearest_run_time(run_after, -1, inclusive=True)
        return DataInterval(start=self._nearest_run_time(end, -1), end=end)

    def next_dagrun_info(
        self, *, last_automated_data_interval: DataInterval | None, restriction: TimeRestriction
    ) -> DagRunInfo | None:
        starts = []
        if restriction.earliest:
            starts.append(self._nearest_run_time(restriction.earliest, +1, inclusive=True))
        if last_automated_data_interval:
            # The next interval starts exactly where the last ended, even if the calendar has changed and that is no
            # longer a run time, so that no gap is left.
            last_end = pendulum.instance(last_automated_data_interval.end)
            starts = [last_end] if not restriction.earliest or restriction.earliest <= last_end else starts
        if not restriction.catchup:
            now = pendulum.now("UTC")
            last = self.infer_manual_data_interval(run_after=now)
            # As with Airflow's cron schedules, a new DAG with no start date waits for its next run time.
            starts.append(last.end if not starts and now - last.end > _GRACE else last.start)
        if not starts or (restriction.latest and max(starts) > restriction.latest):
            return None
        return DagRunInfo.interval(start=max(starts), end=self._nearest_run_time(max(starts), +1))

    @cached_property
    def _holidays(self) -> Container[date]:
        if not self.country:
            return ()
        import holidays

        country, _, subdivision = self.country.upper().partition("-")
        return holidays.country_holidays(country, subdiv=subdivision or None)

    def _nearest_run_time(self, moment: datetime, direction: int, *, inclusive: bool = False) -> pendulum.DateTime:
        """The nearest run time after (+1) or before (-1) a moment."""
        day = datetime.fromtimestamp(moment.timestamp(), self.zone).date() - timedelta(days=direction)
        while True:
            if day.weekday() not in self.closed and day not in self._holidays:
                run_time = datetime.combine(day, self.at, self.zone).timestamp()
                distance = (run_time - moment.timestamp()) * direction
                if distance > 0 or (inclusive and distance == 0):
                    return pendulum.from_timestamp(run_time)
            day += timedelta(days=direction)


def _weekday(day: str | int) -> int:
    for number, name in enumerate(WEEKDAYS):
        if day == number or (isinstance(day, str) and day.lower() in (name, name[:3])):
            return number
    raise AirflowTimetableInvalid(f"closed= takes weekdays such as 'sunday', not {day!r}")
