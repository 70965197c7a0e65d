"""Thirty nights of what partners and administrators usually do. None may be red."""

import gzip
import random
from datetime import UTC, date, datetime, timedelta

import pytest

from tests.support.shop import ITEMS, item

FIRST_DAY = date(2025, 11, 1)
KINDS = {
    "merge": ("id integer primary key", {}),
    "snapshot": ("id integer primary key", {"snapshot": True}),
    "replace_by": ("id integer", {"replace_by": "day"}),
    "append": ("id integer", {}),
}
ARCHIVES = {
    "left": None,
    "moved": "archive/{name}",
    "dated": "archive/{today}/{name}",
    "packed": "archive/{name}.gz",
    "deleted": "",
}
CHORES = {
    5: "vacuum t",
    9: "create index on t (id)",
    14: "delete from t where id % 1000 < 500 and id < 5000",
    18: "alter table t add note text",
    22: "analyze t",
}


@pytest.mark.parametrize(
    ("kind", "archive", "name", "load_id"),
    [
        (kind, archive, name, ", _load_id bigint" * ((position + shift) % 3 > 0))
        for shift, kind in enumerate(KINDS)
        for position, (archive, name) in enumerate(
            [*((archive, "sales_{day}.csv") for archive in ARCHIVES), ("dated", "sales.csv")]
        )
        # A move that is missed does the most harm to an appended table, so that meets every way of archiving.
        if kind == "append" or (position + shift) % 2
    ],
)
def test_a_month_of_files(db, s3, kind, archive, name, load_id):
    key, options = KINDS[kind]
    db.create(f"{key}, day date, qty integer{load_id}")
    chance, expected, yesterday = random.Random(1), {}, None
    for night in range(30):
        day = FIRST_DAY + timedelta(days=night)
        s3.start_at(datetime(day.year, day.month, day.day, 23, tzinfo=UTC))
        if yesterday and ARCHIVES[archive] is not None:
            old_name, content = yesterday
            s3.delete(old_name)
            if new_name := ARCHIVES[archive].format(name=old_name, today=day):
                s3.put(new_name, gzip.compress(content) if archive == "packed" else content)

        # Nothing is sold on a Sunday, when the partner sends either a header or no file.
        is_sunday, yesterday = night % 7 == 1, None
        rows = {} if is_sunday else {1000 * night + n: chance.randint(1, 3) for n in range(chance.randint(20, 30))}
        expected |= rows
        if not (is_sunday and (night % 2 or kind == "snapshot")):
            sent = expected if kind == "snapshot" else rows
            lines = [f"{key},{FIRST_DAY + timedelta(days=key // 1000)},{qty}\n" for key, qty in sent.items()]
            yesterday = name.format(day=day), "".join(["id,day,qty\n", *lines]).encode()
            s3.put(*yesterday)
        s3.load(db, **options)
        assert dict(db.rows("id, qty")) == expected
        assert db.one("select count(*) from t") == len(expected)

        if chore := CHORES.get(night):
            db.run(chore)
            expected = dict(db.rows("id, qty"))
        if night == 25 and load_id:
            db.run("vacuum full t")


@pytest.mark.parametrize("load_id", ["", ", _load_id bigint"])
def test_a_month_of_orders(db, shop, load_id):
    db.create(ITEMS + load_id)
    db.run("create table lines (id integer references t on delete cascade, sku text)")
    expected = {}
    for night in range(30):
        changed_at = item(24 * night)["updated_at"]
        for number in [] if night % 7 == 1 else [1000 * night, 1000 * night + 1, *list(expected)[-1:]]:
            shop.items.put(item(number, night, changed_at) | {"lines": [{"sku": "a"}, {"sku": str(night)}]})
            expected[number] = night
        shop.load(db, children={"lines": "lines"})
        assert dict(db.rows("id, value")) == expected
        assert db.one("select count(*) from lines") == 2 * len(expected)
        if chore := CHORES.get(night):
            db.run(chore)
            expected = dict(db.rows("id, value"))
