"""The watch on values, over many simulated nights. `JUMP_SHOPS=100 ./dev test … -s` is the long form."""

import os
import random
from collections import Counter
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pytest

from bookshop_ingest.common.errors import Doubt
from bookshop_ingest.contract.levels import FEWEST_VALUES, Gauge
from bookshop_ingest.contract.mapping import ColumnPlan
from bookshop_ingest.contract.rows import CheckedRows
from bookshop_ingest.contract.table import Column, ColumnType
from bookshop_ingest.ledger.loads import Habits
from bookshop_ingest.load.jumps import Pair, WatchedColumn
from tests.support.files import as_csv
from tests.support.trade import KINDS, Trade

SHOPS = int(os.environ.get("JUMP_SHOPS", "4"))
FAULTS = (100, 1_000, 0.01, 0.001)
AMOUNT = Column("amount", ColumnType("float8", -1, "float8", "float8"), False, None, None, False, False)
PLAN = ColumnPlan([AMOUNT], ["key"], None, {})


class Feed:
    """The watch's own gauge and rules, with a dictionary for the table."""

    def __init__(self):
        self.habits, self.table = Habits([], [], []), {}

    def judge(self, rows):
        gauge = Gauge()
        gauge.observe(CheckedRows(np.arange(1, len(rows) + 1), {"amount": pa.array(rows.values(), pa.float64())}), PLAN)
        column = WatchedColumn.of("amount", gauge.levels["amount"], self.habits.levels)
        pairs = (Pair(key, self.table[key], amount) for key, amount in rows.items() if key in self.table)
        return column.level, bool(column.is_unfamiliar and column.jump(list(pairs)))

    def load(self, rows):
        """Load a night, and accept it if need be. Returns whether it was asked about."""
        level, has_jumped = self.judge(rows)
        self.habits = self.habits.with_levels({"amount": replace(level, is_new=has_jumped)})
        self.table |= rows
        return has_jumped


def nights(kind, seed, count, titles=None):
    return filter(None, islice(getattr(Trade(random.Random(f"{kind} {seed}"), titles), kind)(), count))


def scaled(rows, factor):
    return {key: round(amount * factor, 5) for key, amount in rows.items()}


def measure(kind):
    tally, chance = Counter(), random.Random(kind)
    for seed in range(SHOPS):
        feed = Feed()
        for rows in nights(kind, seed, 365):
            if feed.table and chance.random() < 0.2:
                size = "enough" if sum(map(bool, rows.values())) >= FEWEST_VALUES else "tiny"
                tally[size] += 1
                tally[f"{size} missed"] += not feed.judge(scaled(rows, chance.choice(FAULTS)))[1]
            tally.update(nights=1, alarms=feed.load(rows))
    return tally


def test_false_alarms_are_rare_and_most_faults_are_caught():
    tallies = {kind: measure(kind) for kind in KINDS}
    total = sum(tallies.values(), Counter())
    for kind, tally in (tallies | {"all": total}).items():
        print(f"{kind}: {dict(sorted(tally.items()))}")
    assert total["alarms"] < total["nights"] / 1_000
    assert total["enough missed"] < 0.2 * total["enough"]
    assert tallies["price_list"]["enough missed"] == 0


@pytest.mark.parametrize("kind", KINDS)
def test_real_loads_ask_just_when_the_simulation_does(db, s3, kind):
    db.create("key text primary key, amount numeric, _load_id bigint")
    feed, (*honest, last) = Feed(), nights(kind, 0, 9, titles=30)
    for number, rows in enumerate(honest):
        assert not feed.load(rows)
        s3.put(f"2025-12-{number + 1:02}.csv", as_csv([("key", "amount"), *rows.items()]))
    s3.load(db, totals=False)
    s3.put("2025-12-20.csv", as_csv([("key", "amount"), *scaled(last, 1_000).items()]))
    assert feed.judge(scaled(last, 1_000))[1]
    with pytest.raises(Doubt, match=r"amount is about .* times as large"):
        s3.load(db, totals=False)
