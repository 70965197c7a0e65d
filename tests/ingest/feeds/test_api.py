"""The watermark, bounds and time windows."""

import threading
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bookshop_ingest.cells.json_text import decode_json
from bookshop_ingest.common.errors import Outage, Refusal
from bookshop_ingest.common.pipeline import read_ahead
from bookshop_local.standin.web import Response, json_response
from tests.support.database import counts
from tests.support.shop import ITEMS, START, item

WINDOWS = {"until_param": "until"}


@pytest.fixture
def loaded(db, shop):
    db.create(ITEMS)
    shop.stock(map(item, range(49)))
    return shop.load(db)


def next_since(db, shop, endpoint="items", **options):
    shop.load(db, endpoint, **options)
    return shop.requests[-1].query.get("since")


def test_a_load_resumes_at_the_watermark_less_the_lookback(db, shop, loaded):
    assert ("since" in shop.requests[0].query, loaded.watermark) == (False, "2026-01-03T00:00:00+00:00")
    shop.items.put(item(100, updated_at=START + timedelta(hours=47, minutes=30)))
    assert counts(shop.load(db)) == {"inserted": 1, "unchanged": 2}
    assert shop.requests[-1].query["since"] == "2026-01-02T23:00:00Z"


def test_the_watermark_is_per_endpoint_and_reload_ignores_it(db, shop, loaded):
    assert next_since(db, shop, "items?limit=99") is None
    assert next_since(db, shop, reload=True) is None


def test_a_connection_that_is_pointed_at_another_shop_starts_afresh(db, shop, loaded):
    shop.url = shop.url.replace("/api", "/live/api")
    shop.respond = lambda request: shop.api.respond(replace(request, path=request.path.removeprefix("/live")))
    shop.stock([item(100, updated_at=START - timedelta(days=9))])
    assert shop.load(db).inserted == 1
    assert next_since(db, shop) == "2025-12-22T23:00:00Z"


def test_a_load_with_bounds_leaves_the_watermark_and_none_moves_it_back(db, shop, loaded):
    shop.items.put(item(500))
    assert shop.load(db, since="2026-01-10").watermark is None
    shop.stock([item(1)])
    assert shop.load(db, reload=True).watermark == loaded.watermark


def test_a_record_from_the_future_does_not_carry_the_watermark_there(db, shop, loaded):
    shop.items.put(item(1, updated_at=datetime.now(UTC) + timedelta(hours=20)))
    assert datetime.fromisoformat(shop.load(db).watermark) <= datetime.now(UTC)


def test_an_emptied_table_is_read_whole_even_if_emptied_during_a_read(db, shop, loaded):
    shop.api.before_page = lambda request: db.run("truncate t")
    assert (next_since(db, shop), len(db.rows())) == (None, 49)


def test_a_table_with_no_version_is_read_whole_each_time(db, shop):
    db.create("id integer primary key")
    shop.stock([item(1)])
    assert [next_since(db, shop) for _ in range(2)] == [None, None]
    shop.load(db, api=WINDOWS)
    assert shop.requests[-1].query == {}
    with pytest.raises(Refusal, match="until= cannot be applied"):
        shop.load(db, until="2026-01-01")


def test_a_table_with_no_key_or_a_missing_column_is_refused_early(db, shop):
    shop.stock(map(item, range(20_000)))
    db.create("id integer")
    with pytest.raises(Refusal, match="no primary key"):
        shop.load(db)
    db.create(f"{ITEMS}, colour text not null")
    with pytest.raises(Refusal, match="lacks colour"):
        shop.load(db)
    assert len(shop.requests) < 15


def test_an_outage_part_way_writes_nothing_and_is_recorded(db, shop):
    db.create(ITEMS)
    shop.stock(map(item, range(100)))
    shop.api.before_page = lambda request: setattr(shop.api.faults, "is_down", True)
    with pytest.raises(Outage):
        shop.load(db, "items?limit=10")
    assert (db.rows(), db.run("select outcome, watermark from bookshop_meta.loads")) == ([], [("failed", None)])


@pytest.mark.parametrize("api", [{}, WINDOWS])
def test_a_bare_date_is_midnight_and_until_is_exclusive(db, shop, api):
    db.create(ITEMS)
    shop.stock([*map(item, range(200)), item(999, updated_at=START + timedelta(days=1, seconds=-1))])
    assert shop.load(db, since="2026-01-02", until="2026-01-06", api=api).inserted == 96
    assert db.run("select min(id), max(id) from t") == [(24, 119)]


@pytest.mark.parametrize("api", [{}, WINDOWS])
def test_ranges_that_meet_lose_no_record_if_the_api_leaves_out_its_bound(db, shop, api):
    def respond(request):
        after = datetime.fromisoformat(request.query["since"]) + timedelta(milliseconds=1)
        return shop.api.respond(replace(request, query=request.query | {"since": after.isoformat()}))

    db.create(ITEMS)
    shop.stock(map(item, range(48)))
    shop.respond = respond
    days = pairwise(["2026-01-01", "2026-01-02", "2026-01-03"])
    assert [shop.load(db, since=since, until=until, api=api).inserted for since, until in days] == [24, 24]


def test_a_range_in_the_future_is_not_sent_reversed(db, shop):
    db.create(ITEMS)
    assert shop.load(db, since="2999-01-01", api=WINDOWS).read == 0
    assert all(request.query["since"] <= request.query["until"] for request in shop.requests)


@pytest.mark.parametrize("ignored", [("since", "until"), ("until",)])
def test_an_endpoint_that_ignores_a_bound_is_not_read_once_for_each_window(db, shop, ignored):
    def respond(request):
        query = {name: value for name, value in request.query.items() if name not in ignored}
        return shop.api.respond(replace(request, query=query))

    db.create(ITEMS)
    shop.stock(map(item, range(250)))
    shop.respond = respond
    receipt = shop.load(db, "items?limit=100", api=WINDOWS)
    assert (receipt.inserted, receipt.read) == (250, 250)


@pytest.mark.parametrize("way", ["api", "file"])
def test_half_an_emoji_or_a_nan_does_not_cost_the_other_records(db, shop, way):
    records = [r'{"id": 1, "note": "cut\ud83d", "n": 1}', r'{"id": 2, "note": "\ud83d\ude00 \\ud83d", "n": 2}']
    records.append('{"id": 3, "n": NaN}')
    db.create("id integer primary key, note text, n numeric")
    shop.respond = lambda request: Response(f'{{"data": [{",".join(records)}]}}'.encode())
    receipt = shop.load(db, max_rejected=1) if way == "api" else db.load("\n".join(records), max_rejected=1)
    assert db.rows() == [(1, "cut", 1), (2, "😀 \\ud83d", 2)]
    assert receipt.notes == ("note: NUL characters were removed",)


@settings(max_examples=12)
@given(st.booleans(), st.booleans(), st.randoms(use_true_random=True))
def test_windows_lose_no_record_whichever_bounds_the_api_includes(db, shop, has_start, has_end, chance):
    # On the hour, where the cuts fall, and in no order.
    records = [item(n, updated_at=START + timedelta(hours=int(chance.random() ** 0.2 * 1_500))) for n in range(300)]

    def respond(request):
        since, until = (datetime.fromisoformat(request.query[name]) for name in ("since", "until"))
        found = [
            r
            for r in records
            if since < r["updated_at"] < until or (r["updated_at"], True) in ((since, has_start), (until, has_end))
        ]
        start = int(request.query.get("cursor", 0))
        page = [r | {"updated_at": r["updated_at"].isoformat()} for r in found[start : start + 10]]
        return json_response({"data": page, "next_cursor": start + 10 if found[start + 10 :] else None})

    db.create(ITEMS)
    shop.respond = respond
    assert shop.load(db, since=START, until=START + timedelta(days=64), api=WINDOWS).inserted == 300
    assert db.one("select count(*) from bookshop_meta.live_loads") == 1


def test_windows_share_the_work_when_records_bunch_and_keep_to_the_limit(db, shop):
    now, lock, in_flight = datetime.now(UTC), threading.Lock(), []
    shop.stock(item(n, updated_at=now - timedelta(seconds=n**2 / 9 + 5)) for n in range(6_000))

    def respond(request):
        with lock:
            in_flight.append((in_flight or [0])[-1] + 1)
        time.sleep(0.01)
        response = shop.api.respond(request)
        with lock:
            in_flight.append(in_flight[-1] - 1)
        return response

    db.create(ITEMS)
    shop.respond = respond
    assert shop.load(db, "items?limit=20", api=WINDOWS | {"max_concurrency": 4}).inserted == 6_000
    windows = [request.query["until"] for request in shop.requests]
    assert max(in_flight) == 4
    assert max(map(windows.count, set(windows))) < 300 / 8
    assert len(windows) < 300 * 1.3


def test_a_429_slows_every_window(db, shop):
    arrivals = []

    def respond(request):
        arrivals.append(time.monotonic())
        if len(arrivals) == 30:
            respond.refused_at = arrivals[-1]
            return Response(status=429, headers={"Retry-After": "1"})
        time.sleep(0.02)
        return shop.api.respond(request)

    db.create(ITEMS)
    shop.stock(map(item, range(3_000)))
    shop.respond = respond
    shop.load(db, "items?limit=20", api=WINDOWS)
    assert [at for at in arrivals if 0.5 < at - respond.refused_at < 1] == []


def test_readers_stay_only_a_few_pages_ahead_of_a_slow_consumer():
    produced = []
    pages = read_ahead([(produced.append(n) for n in range(1_000)) for _ in range(8)], threads=8)
    next(pages)
    time.sleep(0.2)
    pages.close()
    assert len(produced) <= 8 + 3


def test_unix_times_are_sent_and_read(db, shop):
    db.create(ITEMS)
    shop.respond = lambda request: json_response(decode_json('{"data": [{"id": 1, "updated_at": 1767225600}]}'))
    assert [next_since(db, shop, api={"time_format": "unix"}) for _ in range(2)] == [None, "1767222000"]
    assert db.rows("updated_at") == [(START,)]


@pytest.mark.parametrize("paging", ["cursor", "link", "page", "offset"])
@pytest.mark.parametrize("windows", [{}, WINDOWS])
def test_eleven_pages_take_at_most_25_requests_and_a_quiet_night_two(db, shop, paging, windows):
    now, requests = datetime.now(UTC), []
    db.create(ITEMS)
    shop.stock(item(n, updated_at=now - timedelta(days=3 + n**2 / 400)) for n in range(1_050))
    for _ in range(2):
        shop.requests.clear()
        shop.load(db, "items?limit=100" + "&paging=link" * (paging == "link"), api=windows | {"paging": paging})
        requests.append(len(shop.requests))
    assert db.one("select count(*) from t") == 1_050
    assert (requests[0] <= 25, requests[1] <= 2) == (True, True), requests
