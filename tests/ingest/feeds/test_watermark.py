"""The watermark checks itself, and a full read sees what routine reads cannot."""

import logging
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bookshop_ingest.common.errors import LoadError, Refusal
from bookshop_local.standin.web import Response, json_response
from tests.support.shop import ITEMS, START, item

ALWAYS = timedelta()


@pytest.fixture
def loaded(db, shop):
    db.create(ITEMS)
    shop.stock(map(item, range(10)))
    shop.load(db)


def ids(db):
    return [number for (number,) in db.rows("id")]


def has_note(receipt, text):
    return any(text in note for note in receipt.notes)


def test_another_account_is_read_whole_and_nothing_is_deleted(db, shop, loaded):
    shop.stock([item(100, updated_at=START), item(101, updated_at=START + timedelta(hours=2))])
    assert has_note(shop.load(db, snapshot=True, max_deleted=1), "not trusted")
    assert (len(ids(db)), shop.load(db).read) == (12, 1)


def test_a_server_that_filters_in_local_time_is_refused_on_the_second_run_and_can_be_mended(db, shop, loaded):
    def in_new_york(request):
        query = dict(request.query)
        if "since" in query:
            query["since"] = (datetime.fromisoformat(query["since"][:19] + "Z") + timedelta(hours=5)).isoformat()
        return shop.api.respond(replace(request, query=query))

    shop.respond = in_new_york
    shop.items.put(item(10))
    assert shop.load(db).inserted == 1
    with pytest.raises(Refusal, match="time_format"):
        shop.load(db)
    assert shop.load(db, api={"time_format": "local"}, timezone="America/New_York").read == 2


def test_the_record_at_the_watermark_is_asked_for_with_no_lookback(db, shop, loaded):
    assert shop.load(db, lookback=ALWAYS).read == 1
    assert shop.requests[-1].query["since"] == "2026-01-01T08:59:59Z"


def test_an_ignored_filter_gets_a_note(db, shop):
    db.create(ITEMS)
    shop.stock([item(1), item(100)])
    assert [has_note(shop.load(db, api={"since_param": "after"}), "since_param") for _ in range(2)] == [False, True]


def test_a_watermark_belongs_to_its_headers(db, shop, loaded):
    assert [shop.load(db, api={"headers": {"X-Store": store}}).read for store in "aba"] == [10, 10, 2]


def test_page_zero_is_asked_for_once(db, shop):
    db.create(ITEMS)
    shop.stock(map(item, range(3)))
    for _ in range(2):
        shop.requests.clear()
        shop.load(db, api={"paging": "page"})
    assert "0" not in {request.query["page"] for request in shop.requests}


def test_a_full_read_notes_what_routine_reads_cannot_see(db, shop, loaded):
    shop.stock([item(1, value=5), *map(item, range(3, 10))])
    assert shop.load(db, full_read_every=timedelta(days=7)).updated == 0
    receipt = shop.load(db, full_read_every=ALWAYS)
    assert has_note(receipt, "had missed 1 rows")
    assert has_note(receipt, "no longer lists 2 ")
    assert len(ids(db)) == 10


def test_a_snapshot_spares_rows_that_are_too_old_to_be_listed_and_rejected_keys(db, shop, loaded):
    shop.stock([item(2), item(3, value="many"), *map(item, range(5, 10))])
    assert shop.load(db, snapshot=True, full_read_every=ALWAYS, max_rejected=1).deleted == 1
    assert set(range(10)) - set(ids(db)) == {4}
    shop.stock([item(0), item(9)])
    with pytest.raises(Refusal, match="max_deleted"):
        shop.load(db, snapshot=True, full_read_every=ALWAYS)


def test_a_snapshot_keeps_a_record_that_was_edited_out_of_every_window(db, shop, loaded):
    def edit(request):
        if len(shop.requests) == 1:
            shop.items.put(item(5, 1, datetime.now(UTC) + timedelta(seconds=1.01)))
            time.sleep(1.1)

    shop.requests.clear()
    shop.api.before_page = edit
    receipt = shop.load(db, snapshot=True, full_read_every=ALWAYS, api={"until_param": "until", "max_concurrency": 1})
    assert (receipt.deleted, receipt.updated) == (0, 1)


def test_a_snapshot_refuses_a_table_with_another_feed(db, shop, loaded):
    db.load_records([item(50)])
    with pytest.raises(Refusal, match="delete_others="):
        shop.load(db, snapshot=True, full_read_every=ALWAYS)


def test_a_key_in_a_query_reaches_neither_the_log_nor_the_ledger(db, shop, caplog):
    caplog.set_level(logging.INFO)
    db.create(ITEMS)
    shop.respond = lambda request: Response(str(request.query).encode(), 400)
    with pytest.raises(Refusal) as caught:
        shop.load(db, "items?shibboleth=k3yk3yk3y")
    ledger = [db.rows("*", f"bookshop_meta.{name}") for name in ("loads", "feeds", "feed_runs")]
    assert "k3yk3yk3y" not in f"{caught.value}{caplog.text}{ledger}"


@settings(max_examples=50)
@given(st.randoms(use_true_random=True), st.sampled_from(["cursor", "link", "page", "offset"]), st.booleans())
def test_a_green_run_has_every_record_that_stood_still(db, shop, chance, paging, states_total):
    records, disturbed, troubles = list(range(25)), set(), iter(range(5))

    def respond(request):
        if chance.random() < 0.3 and next(troubles, None) is not None:
            trouble, victim = chance.choice(["error", "delete", "to the end", "to the start"]), chance.choice(records)
            if trouble == "error":
                return json_response({"data": [], "errors": [{"message": "Try again"}]})
            disturbed.add(victim)
            records.remove(victim)
            if trouble != "delete":
                records.insert(0 if trouble == "to the start" else len(records), victim)
        query = request.query
        if paging in ("page", "offset"):
            start = int(query.get("offset") or 4 * max(int(query.get("page", 1)) - 1, 0))
            page, rest = records[start : start + 4], {}
        else:
            later = sorted(number for number in records if number > int(query.get("cursor", -1)))
            page = later[:4]
            rest = {"next_cursor": str(page[-1]) if later[4:] else None}
        link = (
            {"Link": f'</api/items?cursor={page[-1]}>; rel="next"'} if paging == "link" and rest["next_cursor"] else {}
        )
        total = {"total": len(records)} if states_total else {}
        return json_response({"data": [{"id": number} for number in page], **rest, **total}, headers=link)

    db.create("id integer primary key")
    shop.respond = respond
    try:
        shop.load(db, api={"paging": paging})
    except LoadError:
        assert ids(db) == []
    else:
        assert set(ids(db)) >= set(range(25)) - disturbed
