"""Twelve retail APIs are read incrementally from their mimics: six by recipes, and six by settings here."""

import json
import re
from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest
from airflow.sdk import DAG

import bookshop
from bookshop_local.stack import libpq_settings
from tests.support.context import run
from tests.support.database import Database
from tests.support.manual import NAMED, NAMES
from tests.support.mimics import Mimics, currency, is_cancelled, refunded

# How many of its units a recipe's sums have to a euro or a dollar.
RECIPES = {"shopify": 1, "woocommerce": 1, "stripe": 100, "square": 100, "amazon": 1, "paypal": 1}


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


def two_nights(shop, service, tasks):
    """Yields the orders after each night. The second must read only what is recent."""
    now = datetime.now(UTC).replace(microsecond=0)
    # Stripe's recipe looks 120 days back, and Amazon's starts 90 days ago.
    moments = [now - timedelta(minutes=10 + (600 if service == "stripe" else 100) * number) for number in range(1_200)]
    mimics = Mimics([{"id": n, "cents": n, "created": at, "updated": at} for n, at in enumerate(moments)])
    shop.respond = getattr(mimics, service)
    for _ in range(2):
        accepted = sum(map(run, tasks()))
        yield mimics.orders
        change = {"woocommerce": {"is_binned": True}, "paypal": {}}.get(service, {"cents": 99_999})
        mimics.orders[200] |= change | {"updated": now - timedelta(minutes=1)}
    assert 0 < accepted < 600


@pytest.fixture(scope="module")
def analytics(stack):
    """The fields of a connection with just the rights that the manual grants."""
    with stack.postgres.as_superuser() as connection:
        connection.execute("create database recipes")
        rights = NAMED["rights"].replace("analytics", "recipes").replace("bookshop", "cook")
        connection.execute(f"revoke all on database recipes from public; {rights}")
    login = {"schema": "recipes", "login": "cook", "password": "CHANGE ME"}
    return stack.settings["connections"]["bookshop_warehouse_default"] | login


@pytest.mark.parametrize("service", RECIPES)
def test_a_recipe_tells_the_net_sales_in_each_currency(analytics, shop, connect, tmp_path, monkeypatch, service):
    for name in (name for name in NAMED if name.endswith(".sql")):
        (tmp_path / name.rpartition("/")[2]).write_text(NAMED[name])
    monkeypatch.setattr("bookshop.tables._project_sql_folders", lambda: [tmp_path])
    connect("bookshop_warehouse_default", **analytics)
    connect(service, **json.loads(re.sub('https://[^/"]+', shop.server.url, NAMED[f"{service} connection"])))

    def tasks():
        with DAG("recipe") as dag:
            exec(NAMED[f"{service} task"], dict(NAMES))
        return dag.tasks

    for orders in two_nights(shop, service, tasks):
        expected = Counter()
        for order in (each for each in orders if not (is_cancelled(each) or each.get("is_binned"))):
            expected[currency(order)] += order["cents"] - refunded(order) * (service != "amazon")
        sums = Database(libpq_settings(analytics)).run(NAMED[f"{service} sales"])
        assert {name: amount * 100 / RECIPES[service] for name, amount in sums} == expected


@pytest.mark.parametrize("service", OTHERS)
def test_another_api_loads_its_mimic_and_then_only_what_is_recent(db, shop, connections, connect, service):
    connection, arguments = OTHERS[service]
    db.create("id text primary key, cents integer not null, version bigint, updated_at timestamptz")
    connect(service, conn_type="bookshop", host=shop.url, **connection)
    arguments = {"task_id": "load", "conn_id": service, "table": "t", "endpoint": "orders"} | arguments
    for orders in two_nights(shop, service, lambda: [bookshop.BookshopApiToWarehouseOperator(**arguments)]):
        assert db.rows("cents") == sorted((order["cents"],) for order in orders)
