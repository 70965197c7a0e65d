"""Twelve retail APIs are read incrementally from their mimics: six by recipes, and six by settings here."""

import json
import re
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest

import bookshop
from tests.support.context import run
from tests.support.manual import NAMED, NAMES
from tests.support.mimics import Mimics

RECIPES = {
    "shopify": "total * 100 from shopify_orders join shopify_lines on order_id = shopify_orders.id",
    "woocommerce": "total * 100 from woocommerce_orders",
    "stripe": "amount from stripe_charges",
    "square": "cents from square_orders",
    "amazon": "total * 100 from amazon_orders",
    "paypal": "amount * 100 from paypal_transactions",
}


def quickbooks_invoices(client, since, until):
    for start in count(1, 300):
        where = f"MetaData.LastUpdatedTime >= '{since.isoformat() if since else '1970-01-01'}'"
        query = f"select * from Invoice where {where} order by Id STARTPOSITION {start} MAXRESULTS 300"
        if not (invoices := client.get("query", {"query": query})["QueryResponse"].get("Invoice")):
            return
        yield from invoices


def refreshing(token_url):
    return {"login": "CLIENT_ID", "password": "SECRET", "extra": {"token_url": token_url, "refresh_token": "REFRESH"}}


HUBSPOT_FILTER = {"propertyName": "lastmodifieddate", "operator": "BETWEEN", "value": "{since}", "highValue": "{until}"}
OTHERS = {
    "bigcommerce": (
        {"password": "TOKEN", "extra": {"auth_header": "X-Auth-Token"}},
        {
            "api": {
                "data_path": "",
                "paging": "page",
                "since_param": "min_date_modified",
                "until_param": "max_date_modified",
            },
            "columns": {"date_modified": "updated_at"},
            "deleted_path": "is_deleted",
        },
    ),
    "lightspeed": (
        {"password": "TOKEN"},
        {
            "api": {
                "next_path": "version.max",
                "page_param": "after",
                "since_param": "after",
                "time_format": "integer",
            },
            "version_column": "version",
        },
    ),
    "ebay": (
        refreshing("/identity/v1/oauth2/token"),
        {
            "endpoint": "order?filter=lastmodifieddate:[{since}..]",
            "api": {"data_path": "orders", "paging": "offset", "time_format": "iso_ms"},
            "columns": {"lastModifiedDate": "updated_at"},
        },
    ),
    "xero": (
        refreshing("/connect/token"),
        {
            "api": {
                "data_path": "Invoices",
                "paging": "page",
                "time_format": "iso_no_zone",
                "headers": {"xero-tenant-id": "TENANT", "If-Modified-Since": "{since}"},
            },
            "columns": {"UpdatedDateUTC": "updated_at"},
        },
    ),
    "quickbooks": (
        refreshing("/oauth2/v1/tokens/bearer"),
        {
            "api": {"error_path": "Fault"},
            "records": quickbooks_invoices,
            "columns": {"MetaData.LastUpdatedTime": "updated_at"},
        },
    ),
    "hubspot": (
        {"password": "TOKEN"},
        {
            "api": {
                "body": {"filterGroups": [{"filters": [HUBSPOT_FILTER]}], "limit": 200},
                "data_path": "results",
                "next_path": "paging.next.after",
                "page_param": "after",
                "time_format": "unix_ms",
                "max_results": 400,
            },
            "columns": {"properties.cents": "cents"},
        },
    ),
}


def check_two_nights(db, shop, service, task, cents):
    now = datetime.now(UTC).replace(microsecond=0)
    # Stripe's recipe looks 120 days back, and Amazon's starts 90 days ago.
    moments = [now - timedelta(minutes=10 + (600 if service == "stripe" else 100) * number) for number in range(1_200)]
    mimics = Mimics([{"id": n, "cents": n, "created": at, "updated": at} for n, at in enumerate(moments)])
    shop.respond = getattr(mimics, service)
    for _ in range(2):
        mimics.served = 0
        accepted = run(task())
        assert db.run(f"select {cents} order by 1") == sorted((order["cents"],) for order in mimics.orders)
        mimics.orders[200] |= {"cents": 99_999, "updated": now - timedelta(minutes=1)}
    assert 0 < accepted <= mimics.served
    assert accepted < 500


@pytest.mark.parametrize("service", RECIPES)
def test_a_recipe_loads_its_mimic_and_then_only_what_is_recent(
    db, shop, connections, connect, tmp_path, monkeypatch, service
):
    for name in (name for name in NAMED if name.endswith(".sql")):
        (tmp_path / name.rpartition("/")[2]).write_text(NAMED[name])
    monkeypatch.setattr(bookshop, "sql_folders", lambda dag=None: [tmp_path])
    connect(service, **json.loads(re.sub('https://[^/"]+', shop.server.url, NAMED[f"{service} connection"])))
    check_two_nights(db, shop, service, lambda: eval(NAMED[f"{service} task"], dict(NAMES)), RECIPES[service])


@pytest.mark.parametrize("service", OTHERS)
def test_another_api_loads_its_mimic_and_then_only_what_is_recent(db, shop, connections, connect, service):
    connection, arguments = OTHERS[service]
    db.create("id text primary key, cents integer not null, version bigint, updated_at timestamptz")
    connect(service, conn_type="bookshop", host=shop.url, **connection)
    arguments = {"task_id": "load", "conn_id": service, "table": "t", "endpoint": "orders"} | arguments
    check_two_nights(db, shop, service, lambda: bookshop.BookshopApiToWarehouseOperator(**arguments), "cents from t")
