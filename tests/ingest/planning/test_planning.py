"""Planning is a function of a listing, a history and the options, and needs no database."""

from datetime import UTC, datetime, timedelta
from functools import partial
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bookshop_ingest.cells.contents import Content, Part
from bookshop_ingest.common.options import Options
from bookshop_ingest.feeds.naming import read_name
from bookshop_ingest.planning.facts import Delivery, DeliveryLog, Due, LastSeenAtPath, ListedFile, Listing
from bookshop_ingest.planning.planner import plan

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)


def listed_files(*names):
    """In the order of their upload."""
    return [ListedFile(name, f"etag of {name}", NOON + timedelta(minutes=minute)) for minute, name in enumerate(names)]


def listing_of(files, *facts):
    read = partial(read_name, written_prefix="", zone=ZoneInfo("UTC"), year_may_lead=False)
    return Listing(files, read, *facts)


def history_of(name, **facts):
    content = Content([Part("", "rows")])
    facts = {"load_ids": [1], "was_loaded": True, "digest": content.digest} | facts
    delivery = Delivery(delivery_id=1, name=name, arrived_at=NOON - timedelta(days=1), **facts)
    return DeliveryLog({1: delivery}, [LastSeenAtPath(name, "", f"etag of {name}", 1)]), content


def actions(listing, delivery_log=None, **options):
    return [
        (step.action.name, step.name) for step in plan(listing, delivery_log or DeliveryLog(), Options(**options)).steps
    ]


@given(st.permutations([f"prices_2026-02-{day:02d}.csv" for day in range(1, 6)]))
def test_dated_files_load_by_date_however_they_were_uploaded(names):
    assert actions(listing_of(listed_files(*names))) == [("LOAD", name) for name in sorted(names)]
    assert actions(listing_of(listed_files(*names)), order_by="arrival") == [("LOAD", name) for name in names]


def test_a_file_with_no_date_takes_the_latest_so_far():
    listing = listing_of(listed_files("2026-02-02.csv", "fix.csv", "2026-02-01.csv", "2026-02-03.csv"))
    assert [name for _, name in actions(listing)] == ["2026-02-01.csv", "2026-02-02.csv", "fix.csv", "2026-02-03.csv"]


def test_only_the_newest_snapshot_loads():
    assert actions(listing_of(listed_files("1.csv", "2.csv")), snapshot=True) == [("LOAD", "2.csv"), ("SKIP", "1.csv")]


@pytest.mark.parametrize(
    ("facts", "options", "action"),
    [
        ({}, {}, "SKIP"),
        ({}, {"reload": True}, "LOAD"),
        ({"load_ids": []}, {}, "LOAD"),
        ({"is_set_aside": True}, {"reload": True}, "SKIP"),
    ],
)
def test_a_known_file(facts, options, action):
    assert actions(listing_of(listed_files("a.csv")), history_of("a.csv", **facts)[0], **options) == [(action, "a.csv")]


@pytest.mark.parametrize(("vacated", "action"), [({"a.csv"}, "SKIP"), (set(), "LOAD")])
def test_known_content_has_moved_only_if_it_has_left_its_old_name(vacated, action):
    delivery_log, content = history_of("a.csv")
    listing = listing_of(listed_files("archive/a.csv"), {"archive/a.csv": content}, vacated)
    assert actions(listing, delivery_log) == [(action, "archive/a.csv")]


@pytest.mark.parametrize(
    "stamp",
    ["_20260303", "_20260303T031500Z", "_20260303_031500", "_2026-03-03_03-15-00", "_1772507700", ".csv.20260303"],
)
def test_an_archive_may_add_a_timestamp_to_a_name(stamp):
    delivery_log, content = history_of("a_2026-02-01.csv")
    name = f"archive/a_2026-02-01{stamp}.csv"
    assert actions(listing_of(listed_files(name), {name: content}, {"a_2026-02-01.csv"}), delivery_log) == [
        ("SKIP", name)
    ]


def test_a_lost_delivery_that_is_not_listed_is_refused():
    assert actions(listing_of([]), history_of("a.csv", load_ids=[], due=Due.LOST)[0]) == [("REFUSE", "a.csv")]
