"""Replies that look like a whole read, and are not."""

import base64
from urllib.parse import unquote_plus

import pytest

from bookshop import BookshopApiHook
from bookshop_ingest.common.errors import Outage, Refusal
from bookshop_local.standin.web import json_response
from tests.support.database import counts
from tests.support.shop import ITEMS, START

QUOTA = {"success": False, "message": "Quota used up"}


def item(number, value=0):
    return {"id": number, "value": value, "updated_at": START.isoformat()}


@pytest.fixture(autouse=True)
def table(db):
    db.create(ITEMS)


def two_pages(shop, first, *seconds):
    """One page with records, and then each of these in turn, for any style of paging."""
    waiting = list(seconds)

    def respond(request):
        if {"cursor": "b", "page": "2", "offset": "1"}.items() & request.query.items():
            return json_response({"data": [], **(waiting.pop(0) if waiting[1:] else waiting[0])})
        is_first = request.query.get("page", "1") == "1" and request.query.get("offset", "0") == "0"
        return json_response({"data": [item(1)] * is_first, "next_cursor": "b" if is_first else None, **first})

    shop.respond = respond


@pytest.mark.parametrize("api", [{}, {"paging": "page", "first_page": 1}, {"paging": "offset"}], ids=str)
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, QUOTA),
        ({"success": True}, {"success": False}),
        ({"meta": {"note": None}}, {"meta": {"note": "Try later"}}),
        ({"status": "ok"}, {"status": "failed"}),
        ({"code": 200}, {"code": 429}),
    ],
    ids=str,
)
def test_an_empty_page_that_is_unlike_the_others_is_a_failure(db, shop, api, first, second):
    two_pages(shop, first, second)
    with pytest.raises(Outage, match="may report a failure; set error_path"):
        shop.load(db, api=api)
    assert (db.rows(), db.rows("watermark", "bookshop_meta.loads")) == ([], [(None,)])
    assert shop.load(db, api=api | {"error_path": ""}).inserted == 1


def test_such_a_page_is_asked_for_again(db, shop):
    two_pages(shop, {}, QUOTA, {"data": [item(2)]})
    assert shop.load(db).inserted == 2


def test_a_window_that_fails_before_any_has_records_is_a_failure(db, shop):
    def respond(request):
        return json_response(
            {"next_cursor": None, **({"data": [item(1)]} if shop.requests[1:] else {"data": [], **QUOTA})}
        )

    shop.respond = respond
    with pytest.raises(Outage, match="may report a failure"):
        shop.load(
            db,
            since="2026-12-21",
            until="2026-12-25",
            api={"until_param": "until", "max_days": 3, "max_concurrency": 1},
        )


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"has_more": True, "request_id": "a1", "count": 1}, {"has_more": False, "request_id": "b2", "count": 0}),
        ({"previous": None, "last": False}, {"previous": "/items", "last": True, "nextSyncToken": "s"}),
        ({"success": True, "included": [{"id": 1}]}, {"success": True, "included": [], "warnings": []}),
    ],
    ids=range(3),
)
def test_an_ordinary_last_page_is_the_end(db, shop, first, second):
    two_pages(shop, first, second)
    assert shop.load(db).inserted == 1


@pytest.mark.parametrize("paging", ["cursor", "page", "offset"])
def test_a_record_that_comes_twice_does_not_make_up_a_total(db, shop, paging):
    def respond(request):
        page = int(request.query.get("page", 2 if "cursor" in request.query else 1))
        start = int(request.query.get("offset", 3 * (page - 1)))
        records = list(map(item, [1, 2, 3, 4, 2, 6][start : start + 3]))
        return json_response({"data": records, "total": 6, "next_cursor": "b" if start < 3 else None})

    shop.respond = respond
    with pytest.raises(Outage, match="kept moving between pages; sort them by id"):
        shop.load(db, api={"paging": paging, "first_page": 1})


def test_two_records_of_one_page_with_one_key_and_version_are_a_reject(db, shop):
    shop.respond = lambda request: json_response(
        {"data": [item(1, 3), item(2, 5)]}
        if "cursor" in request.query
        else {"data": [item(1, 1), item(1, 2), item(2, 4), item(2, 4)], "next_cursor": "b"}
    )
    assert counts(shop.load(db, max_rejected=1)) == {"inserted": 2, "superseded": 3, "rejected": 1}
    assert db.rejects() == [(2, "id", "1", "repeats the key of an earlier row, with other values (row 1)")]
    assert db.rows("id, value") == [(1, 3), (2, 5)]


def test_records_that_are_keyed_by_id_are_read_with_the_path_that_is_suggested(db, shop):
    shop.respond = lambda request: json_response({"data": {"17": item(17), "18": item(18)}, "has_more": False})
    with pytest.raises(Refusal, match=r"data_path='data\.\*'"):
        shop.load(db)
    assert shop.load(db, api={"data_path": "data.*"}).inserted == 2
    shop.respond = lambda request: json_response({"data": [], "has_more": False})
    assert shop.fetch(data_path="data.*") == []


def test_a_cursor_can_be_sent_alone(db, shop):
    def respond(request):
        if "cursor" not in request.query:
            return json_response({"data": [item(1)], "next_cursor": "b"})
        return json_response({"data": [item(2)]}, 200 if len(request.query) == 1 else 400)

    shop.respond = respond
    with pytest.raises(Outage, match="cursor_alone"):
        shop.load(db, since=START)
    assert shop.load(db, since=START, api={"cursor_alone": True}).inserted == 2


@pytest.mark.parametrize(
    ("code", "error"), [("MAX_COST_EXCEEDED", Refusal), ("ACCESS_DENIED", Refusal), ("INTERNAL_SERVER_ERROR", Outage)]
)
def test_a_graphql_errors_code_says_whether_to_ask_again(shop, code, error):
    errors = [{"message": "See the page on rate-limits", "extensions": {"code": code}}]
    shop.respond = lambda request: json_response({"errors": errors})
    with pytest.raises(error):
        shop.fetch()
    assert len(shop.requests) == (1 if error is Refusal else 9)


def with_oauth(shop, decode):
    def respond(request):
        if request.path != "/token":
            return json_response({"data": [{"id": 1}]})
        secret = base64.b64decode(request.headers["Authorization"][6:]).decode().partition(":")[2]
        is_right = decode(secret) == "a+b/c"
        return json_response({"access_token": "t", "expires_in": 3600} if is_right else {}, 200 if is_right else 401)

    shop.respond = respond


@pytest.mark.parametrize("decode", [unquote_plus, str])
def test_a_secret_with_a_plus_suits_servers_that_decode_it_and_those_that_do_not(shop, decode):
    with_oauth(shop, decode)
    assert shop.fetch(token="a+b/c", login="id", token_url="/token") == [{"id": 1}]


def test_a_secret_that_is_changed_is_tried_at_the_next_run(shop, connections, connect):
    with_oauth(shop, str)
    fields = {
        "conn_type": "bookshop",
        "host": shop.url,
        "login": "id",
        "extra": {"token_url": "/token", "refresh_token": "r"},
    }
    connect("shop", **fields, password="a+b/c")
    assert BookshopApiHook("shop").fetch("items") == [{"id": 1}]
    connect("shop", **fields, password="wrong")
    with pytest.raises(Exception, match="gave no token"):
        BookshopApiHook("shop").fetch("items")
