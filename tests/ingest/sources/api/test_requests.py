"""Retries, refusals, and where the token goes."""

import gzip
import time
from itertools import chain, repeat

import pytest

from bookshop_ingest.common.errors import Outage, Refusal
from bookshop_ingest.common.limits import MIB
from bookshop_ingest.sources.api.client import ATTEMPTS
from bookshop_ingest.sources.api.settings import ApiSettings, base_url, source_name
from bookshop_local.standin.api import TOKEN
from bookshop_local.standin.web import Response, json_response
from tests.support.shop import running_shop

PAGE = json_response({"data": [{"id": 1}]})


def replying(shop, *responses):
    replies = chain(responses, repeat(responses[-1]))
    shop.respond = lambda request: next(replies)


@pytest.mark.parametrize(
    "fault",
    [
        *(Response(status=status) for status in (408, 429, 500, 503)),
        Response(PAGE.body, cut_short=True),
        Response(PAGE.body[:-3]),
    ],
    ids=["408", "429", "500", "503", "hang-up", "half a document"],
)
def test_a_passing_fault_is_retried(shop, fault):
    replying(shop, fault, fault, PAGE)
    assert shop.fetch() == [{"id": 1}]


def test_a_timeout_is_retried(shop):
    delays = iter([0.5, 0])
    shop.respond = lambda request: time.sleep(next(delays)) or PAGE
    assert shop.fetch(timeout=0.2) == [{"id": 1}]


def test_retries_are_bounded(shop):
    replying(shop, Response(status=503))
    with pytest.raises(Outage, match="503"):
        shop.fetch()
    assert len(shop.requests) == ATTEMPTS


def test_retry_after_is_kept_and_a_long_one_is_left_to_the_tasks_retry(shop):
    replying(shop, Response(status=429, headers={"Retry-After": "0.4"}), PAGE)
    started = time.monotonic()
    shop.fetch()
    assert time.monotonic() - started >= 0.4
    replying(shop, Response(status=429, headers={"Retry-After": "Wed, 21 Oct 2099 07:28:00 GMT"}))
    with pytest.raises(Outage, match="asks for a pause"):
        shop.fetch()


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (json_response({"error": f"private {TOKEN}"}, 401), "check the connection's token"),
        (json_response({"error": "private"}, 404), "check the endpoint"),
        (Response(b"<html>private</html>", content_type="text/html"), "did not answer with JSON"),
        (json_response({"private": []}), "data_path"),
    ],
)
def test_a_wrong_reply_is_refused_at_once_and_shown_below_the_first_line(shop, response, cause):
    replying(shop, response)
    with pytest.raises(Refusal) as caught:
        shop.fetch()
    assert cause in caught.value.headline
    assert "private" not in caught.value.headline
    assert "private" in str(caught.value)
    assert TOKEN not in str(caught.value)
    assert len(shop.requests) == 1


def test_a_key_in_the_query_or_the_login_is_masked_where_a_reply_repeats_it(shop):
    replying(shop, json_response({"error": "neither hunter2 nor sk_live_1 may read 50 items"}, 403))
    with pytest.raises(Refusal, match=r"neither \*\*\* nor \*\*\* may read 50 items"):
        shop.fetch("items?limit=50&api_key=hunter2", login="sk_live_1", token=None)


def test_a_denial_from_another_origin_does_not_blame_the_token(shop):
    with running_shop() as elsewhere:
        replying(shop, json_response({"data": [], "next_cursor": f"{elsewhere.url}/items?page=2"}))
        with pytest.raises(Refusal, match="it got no token"):
            shop.fetch()


def test_a_page_past_the_limit_is_refused(shop):
    replying(shop, Response(gzip.compress(b" " * (129 * MIB), 1), headers={"Content-Encoding": "gzip"}))
    with pytest.raises(Refusal, match="128 MiB"):
        shop.fetch()


@pytest.mark.parametrize(
    ("settings", "header", "value"),
    [
        ({}, "Authorization", f"Bearer {TOKEN}"),
        ({"login": "a", "token": "b"}, "Authorization", "Basic YTpi"),
        ({"auth_header": "X-Token"}, "X-Token", TOKEN),
    ],
)
@pytest.mark.parametrize("way", ["next URL", "redirect"])
def test_another_origin_gets_no_token(shop, settings, header, value, way):
    with running_shop() as elsewhere:
        replying(elsewhere, PAGE)
        target = f"{elsewhere.url}/more?a=1"
        replying(
            shop,
            Response(status=302, headers={"Location": target})
            if way == "redirect"
            else json_response({"data": [], "next_cursor": target}),
        )
        assert shop.fetch(**settings) == [{"id": 1}]
    assert (shop.requests[0].headers[header], shop.requests[0].headers["X-Api-Version"]) == (value, "v2")
    assert header not in elsewhere.requests[0].headers


@pytest.mark.parametrize(
    "endpoint", ["http://127.0.0.1:1/x", "//127.0.0.1:1/x", "../admin", "a/%2e%2e/b", "a\\..\\b", "a\nb"]
)
def test_an_endpoint_stays_under_the_base_url(shop, endpoint):
    with pytest.raises(Refusal, match="endpoint="):
        shop.fetch(endpoint)
    assert shop.requests == []


@pytest.mark.parametrize(
    ("parts", "url"),
    [
        (("api.example.com",), "https://api.example.com"),
        (("http://example.com/a/", 81, "v1"), "http://example.com:81/a/v1"),
    ],
)
def test_the_base_url_is_https_unless_it_says_otherwise(parts, url):
    assert base_url(*parts) == url


@pytest.mark.parametrize("host", ["example.com:80a", "https://[example.com", "exam\x01ple.com"])
def test_a_host_that_is_no_url_is_refused(host):
    with pytest.raises(Refusal, match="host is not a URL"):
        base_url(host)


def test_settings_arrive_as_text_and_a_typo_is_refused():
    settings = ApiSettings.parse({"timeout": "5", "paging": "", "data_path": "", "other": 1}, {"max_concurrency": 2})
    assert (settings.timeout, settings.paging, settings.data_path, settings.max_concurrency) == (5, "", "", 2)
    for wrong in (
        {"pagin": "link"},
        {"paging": "pages"},
        {"timeout": "soon"},
        {"timeout": "inf"},
        {"auth_header": "Key: 1"},
    ):
        with pytest.raises(Refusal, match=next(iter(wrong))):
            ApiSettings.parse({}, wrong)


def test_the_ledgers_name_for_an_endpoint_holds_no_key():
    first, second = (source_name("shop", f"/orders?limit=5&key={key}") for key in ("abc", "xyz"))
    assert first.startswith("shop:orders?limit=5&key=*** #")
    assert first != second, "They would share a watermark"
