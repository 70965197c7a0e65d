"""The same nights, for a table that keeps its rows' states."""

from datetime import date, timedelta
from itertools import pairwise

from hypothesis.stateful import rule

from tests.nights import model
from tests.nights.base import PICK
from tests.nights.files import DAYS, PACKINGS, START, VALUES, FileNights


class HistoryNights(FileNights):
    """The history always has no overlap and no repeat, and ends in the table. Until a person steps in, it is exact."""

    def __init__(self, db, tally, kind):
        self.is_exact, self.today = True, date(2025, 6, 1)
        super().__init__(db, tally, kind)

    def teardown(self):
        self.db.run(f"drop table if exists {self.table}_history")
        super().teardown()

    def load(self, **options):
        listed = list(dict.fromkeys(self.store.deliveries.values()))
        self.seen += [each for each in listed if each not in self.seen]
        wanted = self.standing(listed)
        if self.kind == "snapshot":
            newest = self.standing(self.taken)[-1:]
            wanted = [each for each in wanted if self.standing([*newest, each])[-1] is each]
        self.taken += [each for each in wanted if each not in self.taken]
        self.is_exact &= not options
        self.load_feeds(history=True, **options)

    def load_feeds(self, **options):
        super().load_feeds(**{"history": True} | options)

    def answer(self, refusal):
        if "is older than states" not in str(refusal):
            return super().answer(refusal)
        self.tally["older than the history"] += 1
        self.out.add(self.delivery_of(refusal.load_id))
        return self.db.accept(refusal.load_id, skip=True)

    def check(self):
        super().check()
        states = self.db.run(f"select id, value, _valid_from, _valid_to from {self.table}_history order by 1, 3")
        assert [state[:2] for state in states if state[3] is None] == self.db.rows("id, value", self.table)
        assert all(start < end for _, _, start, end in states if end)
        for (key, value, _, end), (next_key, next_value, next_start, _) in pairwise(states):
            assert key != next_key or end < next_start or (end == next_start and value != next_value)
        self.is_exact &= not (self.may_have_changed or self.limit > 3)
        if self.is_exact:
            self.tally["exact"] += 1
            assert states == model.states(self.standing(self.taken), self.fits, are_snapshots=self.kind == "snapshot")

    @rule(feed=PICK, values=VALUES, day=DAYS, pack=PACKINGS)
    def send(self, feed, values, day, pack):
        """Most files are of a later day than the last, and some of the same or an earlier one."""
        self.today += timedelta(days=1)
        dated = self.today - timedelta(days={1: 1, 2: 3}.get(day, 0))
        delivery = model.Delivery(self.rows_of("a/", values), START, dated)
        self.put(f"a/sales_{next(self.numbers)}_{dated}.csv", delivery, pack)

    @rule()
    def truncate(self):
        self.run()
        self.is_exact = False
        super().truncate()
