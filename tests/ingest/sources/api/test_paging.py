"""No page and no row is skipped."""

import random
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bookshop_ingest.cells.json_text import decode_json
from bookshop_ingest.common.errors import Outage, Refusal
from bookshop_local.standin.api import Faults
from bookshop_local.standin.web import Response, json_response
from tests.support.shop import ITEMS, item

ENDPOINTS = {
    "cursor": "items?limit=50",
    "link": "items?limit=50&paging=link",
    "page": "items?limit=50",
    "offset": "items?limit=50",
}


def ids(records):
    return [record["id"] for record in records]


def start_of(request, size):
    return int(request.query.get("offset") or size * max(int(request.query["page"]) - 1, 0))


def listing(shop, records, *, size=3, total=False, first_page=1, change=lambda: None):
    """An API that pages a live list, by number or by offset."""

    def respond(request):
        change()
        query = request.query
        start = int(query["offset"]) if "offset" in query else max(int(query["page"]) - first_page, 0) * size
        return json_response(
            {"data": [{"id": n} for n in records[start : start + size]], **({"total": len(records)} if total else {})}
        )

    shop.respond = respond


@pytest.mark.parametrize("count", [0, 1, 50, 51, 175])
@pytest.mark.parametrize("paging", ENDPOINTS)
def test_every_page_is_read_and_keeps_the_endpoints_query(shop, paging, count):
    shop.stock(map(item, range(count)))
    assert ids(shop.fetch(ENDPOINTS[paging], paging=paging)) == list(range(count))
    assert {request.query["limit"] for request in shop.requests} == {"50"}


@pytest.mark.parametrize("size", [1, 2, 3])
@pytest.mark.parametrize(("paging", "first_page"), [("page", 1), ("page", 0), ("offset", 1)])
@pytest.mark.parametrize("total", [False, True])
def test_pages_of_any_size_are_read_with_or_without_a_total(shop, paging, first_page, total, size):
    listing(shop, range(7), size=size, total=total, first_page=first_page)
    assert sorted(ids(shop.fetch(paging=paging))) == list(range(7))


def test_an_empty_page_goes_on_and_has_more_false_ends(shop):
    pages = {None: {"data": [], "next_cursor": "a"}, "a": {"data": [{"id": 1}], "next_cursor": "b", "has_more": False}}
    shop.respond = lambda request: json_response(pages[request.query.get("cursor")])
    assert ids(shop.fetch()) == [1]


def test_a_next_url_is_followed_exactly(shop):
    pages = {
        "/api/items": {"data": [{"id": 1}], "links": {"next": "/v2/more?after=a%2Bb"}},
        "/v2/more": {"data": [{"id": 2}]},
    }
    shop.respond = lambda request: json_response(pages[request.path])
    assert ids(shop.fetch("items?limit=1", next_path="links.next")) == [1, 2]
    assert shop.requests[1].query == {"after": "a+b"}


@pytest.mark.parametrize("paging", ["cursor", "page", "offset"])
@pytest.mark.parametrize("total", [None, 5])
def test_an_api_that_ignores_the_paging_parameter_is_refused(shop, paging, total):
    shop.respond = lambda request: json_response(
        {"data": [{"id": 1}, {"id": 2}], "next_cursor": "same", "total": total}
    )
    with pytest.raises(Refusal, match="repeats"):
        shop.fetch(paging=paging)


@pytest.mark.parametrize(
    ("fields", "headers"),
    [
        ({}, {"Link": '</api/items?p=2>; rel="next"'}),
        ({}, {"X-Total-Count": "2"}),
        ({"has_more": True}, {}),
        ({"nextPageToken": "x"}, {}),
        ({"@odata.nextLink": "x"}, {}),
        ({"meta": {"pagination": {"next_page": 2}}}, {}),
        ({"total_entries": 2}, {}),
        ({"info": {"next": "x"}}, {}),
        ({"page": 1, "total_pages": 2}, {}),
        ({"meta": {"current_page": 1, "last_page": 2}}, {}),
        ({"meta": {"page": {"total": 2}}}, {}),
        ({"total": "2"}, {}),
        ({"count": 2}, {}),
        ({"cursor": "x"}, {}),
        ({"has_more": 1}, {}),
        ({}, {"X-Next-Page": "2"}),
        ({}, {"X-Total": "2"}),
        ({}, {"X-Total-Pages": "2"}),
    ],
)
def test_page_one_is_never_taken_for_the_whole(shop, fields, headers):
    shop.respond = lambda request: json_response({"data": [{"id": 1}], **fields}, headers=headers)
    with pytest.raises(Refusal, match=r"(shows more|only its first page).*paging="):
        shop.fetch()


@pytest.mark.parametrize(
    ("fields", "settings"),
    [
        ({"nextSyncToken": "x"}, {"paging": "none"}),
        ({"cursor": "0", "next_cursor": None}, {}),
        ({"count": 1, "total_pages": 1}, {"paging": "cursor"}),
        ({"shop": {"total": 9, "next_payout": "Friday"}}, {"paging": "cursor"}),
        ({"count": 10, "total": 1, "rate_limit_info": {"total": 99}}, {"paging": "cursor"}),
        ({"paging": {"cursors": {"after": "x"}}}, {"next_path": "paging.next"}),
        ({"total": 99_999}, {"total_path": "none", "paging": "none"}),
    ],
)
def test_a_field_that_shows_no_more_records_is_no_refusal(shop, fields, settings):
    shop.respond = lambda request: json_response({"data": [{"id": 1}], **fields})
    assert ids(shop.fetch(**settings)) == [1]


@pytest.mark.parametrize("paging", ["page", "offset"])
@pytest.mark.parametrize(
    "total",
    [lambda start, page: len(page), lambda start, page: 3, lambda start, page: None if start else 25],
    ids=["of this page", "of pages", "on page one alone"],
)
def test_a_field_named_total_never_ends_a_read(shop, paging, total):
    def respond(request):
        start = start_of(request, 10)
        page = [{"id": n} for n in range(25)[start : start + 10]]
        return json_response({"data": page, "total": total(start, page)})

    shop.respond = respond
    assert ids(shop.fetch(paging=paging)) == list(range(25))


@pytest.mark.parametrize("sign", ["next", "total", "total_pages"])
@pytest.mark.parametrize("past_the_end", [404, 500, "no list", "the last page", "page one"])
@pytest.mark.parametrize("count", [2, 6, 7])
def test_an_api_may_object_to_a_page_past_the_one_that_it_called_the_last(shop, sign, past_the_end, count):
    def respond(request):
        start = start_of(request, 3)
        if start >= count:
            if past_the_end in (404, 500, "no list"):
                return json_response({}) if past_the_end == "no list" else Response(status=past_the_end)
            start = 0 if past_the_end == "page one" else (count - 1) // 3 * 3
        signs = {"next": "more" if start + 3 < count else None, "total": count, "total_pages": -(-count // 3)}
        return json_response({"data": [{"id": n} for n in range(count)[start : start + 3]], sign: signs[sign]})

    shop.respond = respond
    assert ids(shop.fetch(paging="page")) == list(range(count))


@pytest.mark.parametrize("paging", ["page", "offset"])
@pytest.mark.parametrize("fields", [{}, {"count": 3}, {"total": 3}, {"total": 12, "total_pages": 10}])
def test_an_api_that_stops_serving_deep_pages_is_an_outage(shop, paging, fields):
    def respond(request):
        start = start_of(request, 3)
        page = {"data": [{"id": n} for n in range(start, start + 3)], **fields}
        return Response(status=400) if start > 9 else json_response(page)

    shop.respond = respond
    with pytest.raises(Outage, match="400"):
        shop.fetch(paging=paging)


@pytest.mark.parametrize("paging", ["page", "offset"])
def test_a_count_of_the_page_does_not_excuse_a_page_that_repeats(shop, paging):
    shop.respond = lambda request: json_response({"data": [{"id": 1}, {"id": 2}], "count": 2})
    with pytest.raises(Refusal, match="repeats"):
        shop.fetch(paging=paging)


@pytest.mark.parametrize("first_page", [0, 1])
def test_a_field_that_is_only_named_like_a_key_drops_no_record(shop, first_page):
    lines = [{"order_id": n // 40, "line": n} for n in range(25)]

    def respond(request):
        start = max(int(request.query["page"]) - first_page, 0) * 10
        return json_response({"data": lines[start : start + 10]})

    shop.respond = respond
    assert sorted(shop.fetch(paging="page"), key=lambda record: record["line"]) == lines


@pytest.mark.parametrize("api", [{}, {"total_path": "total", "until_param": "until", "max_concurrency": 1}])
@pytest.mark.parametrize("first_page", [0, 1])
@pytest.mark.parametrize("moment", range(2, 8))
def test_one_deletion_at_any_moment_hides_no_other_record(db, shop, api, first_page, moment):
    def delete():
        if len(shop.requests) == moment:
            records.remove(2)

    db.create("id integer primary key")
    listing(shop, records := list(range(7)), total=True, first_page=first_page, change=delete)
    shop.load(db, since="2026-01-01", api={"paging": "page", **api})
    assert {key for (key,) in db.rows()} >= set(records)


@pytest.mark.parametrize("paging", ["page", "offset"])
@pytest.mark.parametrize("key", ["id", "sku", "productId"])
def test_a_field_that_is_new_in_each_reply_is_not_a_shift(shop, paging, key):
    def respond(request):
        start = 0 if ignores_paging else start_of(request, 10)
        image = f"/cover.png?signed={len(shop.requests)}"
        return json_response({"data": [{key: n, "image": image} for n in range(25)[start : start + 10]]})

    shop.respond, ignores_paging = respond, False
    assert [record[key] for record in shop.fetch(paging=paging)] == list(range(25))
    ignores_paging = True
    with pytest.raises(Refusal, match="repeats"):
        shop.fetch(paging=paging)


def test_one_page_in_no_steady_order_is_read(shop):
    chance, records = random.Random(0), list(range(9))
    listing(shop, records, size=10, change=lambda: chance.shuffle(records))
    assert sorted(ids(shop.fetch(paging="page"))) == list(range(9))


@pytest.mark.parametrize("total_path", ["", "total"])
def test_a_new_record_does_not_mask_a_deletion(shop, total_path):
    def swap_after_page_one():
        if len(shop.requests) == 2:
            records[:] = [*range(1, 9), 100]

    listing(shop, records := list(range(9)), total=True, change=swap_after_page_one)
    assert ids(shop.fetch(paging="page", total_path=total_path)) == records


@pytest.mark.parametrize("paging", ["cursor", "page", "offset"])
def test_a_stated_total_must_be_reached(shop, paging):
    def respond(request):
        is_first = request.query.get("page", "1") == "1" and request.query.get("offset", "0") == "0"
        return json_response({"data": [{"id": 1}] * is_first, "stats": {"n": 9}})

    shop.respond = respond
    with pytest.raises(Refusal, match="total of 9"):
        shop.fetch(paging=paging, total_path="stats.n")


@settings(max_examples=100)
@given(st.randoms(use_true_random=True), st.sampled_from(["offset", "page"]), st.booleans())
def test_rows_that_shift_are_not_skipped(shop, chance, paging, total):
    records, changes = list(range(30)), iter(range(100, 104))

    def change():
        if chance.random() < 0.3 and (new := next(changes, None)):
            if deletes:
                del records[chance.randrange(8) : 8]
            else:
                records.insert(chance.randrange(8), new)

    deletes = chance.random() < 0.7
    listing(shop, records, size=4, total=total, change=change)
    assert set(ids(shop.fetch(paging=paging))) >= set(records) & set(range(30))


def test_offsets_that_count_from_one_lose_no_record(shop):
    def respond(request):
        start = max(int(request.query["offset"]) - 1, 0)
        return json_response({"data": [{"id": n} for n in range(9)[start : start + 5]], "total": 9})

    shop.respond = respond
    assert ids(shop.fetch(paging="offset")) == list(range(9))


def test_paging_fields_beside_nested_records_are_seen(shop):
    shop.respond = lambda request: json_response({"result": {"items": [{"id": 1}], "has_more": True}})
    with pytest.raises(Refusal, match="shows more"):
        shop.fetch(data_path="result.items", paging="cursor")


@pytest.mark.parametrize("second", [Response(b"null"), Response(status=204)])
def test_no_content_where_more_was_promised_is_refused(shop, second):
    first = json_response({"data": [{"id": 1}], "has_more": True, "next_cursor": "/api/items/p2"})
    shop.respond = lambda request: second if request.path.endswith("p2") else first
    with pytest.raises(Refusal, match=r"no list|shows more"):
        shop.fetch()


def test_an_outage_is_not_taken_for_the_lack_of_a_page_zero(shop):
    shop.respond = lambda request: (
        Response(status=status) if request.query["page"] == "0" else json_response({"data": []})
    )
    status = 500
    assert shop.fetch(paging="page") == []
    status = 503
    with pytest.raises(Outage):
        shop.fetch(paging="page")


@pytest.mark.parametrize("paging", ["page", "offset"])
def test_records_that_share_an_id_are_all_fetched(shop, paging):
    lines = [{"id": n // 2, "line": n % 2} for n in range(6)]

    def respond(request):
        start = start_of(request, 4)
        return json_response({"data": lines[start : start + 4], "total": 6})

    shop.respond = respond
    assert shop.fetch(paging=paging) == lines


def test_pages_that_never_hold_still_are_an_outage(shop):
    records = list(range(9))
    listing(shop, records, change=lambda: records.append(records.pop(0)))
    with pytest.raises(Outage, match="kept moving"):
        shop.fetch(paging="page")


@pytest.mark.parametrize("until_param", ["", "until"])
@pytest.mark.parametrize("paging", ENDPOINTS)
def test_two_runs_against_a_failing_changing_shop_leave_its_own_state(db, shop, paging, until_param):
    chance, changes = random.Random(paging), iter(range(1, 15))

    def change_an_order(request):
        if value := next(changes, None):
            shop.items.put(item(chance.randrange(1_000), value, datetime.now(UTC)))

    db.create(ITEMS)
    shop.stock(map(item, range(1_000)))
    shop.api.faults = Faults(share=0.2, stall=0.3)
    shop.api.before_page = change_an_order
    api = {"paging": paging, "until_param": until_param, "timeout": 0.25}
    for _ in range(2):
        assert shop.load(db, ENDPOINTS[paging], api=api).balances
        shop.api.before_page = lambda request: None
    state = [decode_json(entry.json) for entry in shop.items.page()[0]]
    assert db.rows("id, value") == sorted((record["id"], record["value"]) for record in state)
