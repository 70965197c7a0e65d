"""What the loads from APIs and databases share: the range that they read."""

from __future__ import annotations

from contextlib import suppress
from datetime import date, timedelta
from typing import Any, ClassVar

from bookshop.operators.load import BookshopLoadOperator
from bookshop_ingest import Range, Refusal, Warehouse, parse_moment


class BookshopIncrementalOperator(BookshopLoadOperator):
    """The base of the loads that read only what has changed.

    It also takes the arguments that all loads share, which `BookshopLoadOperator` explains.

    :param since: where to start reading. By default, that is `lookback` before the watermark, which is the highest
        version read so far. With `since` or `until`, the watermark does not move. (templated)
    :param until: where to stop reading, exclusive. By default, now. (templated)
    :param lookback: how far before the watermark to resume, so that late records are read
    :param full_read_every: how often to read everything, which finds changes that came too late for `lookback`
    """

    _needs_primary_key: ClassVar[bool] = True

    def __init__(
        self,
        *,
        since: str | date | None = None,
        until: str | date | None = None,
        lookback: timedelta = timedelta(hours=1),
        full_read_every: timedelta | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.since = since
        self.until = until
        self.lookback = lookback
        self.full_read_every = full_read_every

    def check(self, warehouse: Warehouse) -> None:
        _ = self._range  # Building the range refuses a bad `since`, `until` or duration.
        super().check(warehouse)

    @property
    def _range(self) -> Range:
        return self._range_with(self.full_read_every)

    def _range_with(self, full_read_every: timedelta | None) -> Range:
        since, until = parse_moment(self.since, "since"), parse_moment(self.until, "until")
        every = None if full_read_every is None else as_duration(full_read_every, "full_read_every")
        return Range(since, until, as_duration(self.lookback, "lookback"), full_read_every=every)


def as_duration(value: timedelta | float, name: str) -> timedelta:
    """Read the argument called `name`, which may be a `timedelta` or a number of seconds."""
    with suppress(TypeError, ValueError, OverflowError):
        if (duration := value if isinstance(value, timedelta) else timedelta(seconds=value)) >= timedelta():
            return duration
    raise Refusal(f"{name}= must be a timedelta or a number of seconds, 0 or more")
