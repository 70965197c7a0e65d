"""Against servers that others wrote."""

import json
import logging
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import graphene
import pytest

from bookshop import BookshopApiToWarehouseOperator
from bookshop_local.standin.web import json_response
from tests.support.context import run, task_context
from tests.support.shop import item

CUSTOMERS = "id integer primary key, username text, date_joined timestamptz"
PAGING = {"cursor": {"next_path": "next"}, "page": {"paging": "page"}, "offset": {"paging": "offset"}}


@pytest.fixture(scope="module")
def django_url(tmp_path_factory):
    command = [sys.executable, "-m", "tests.support.django_shop", tmp_path_factory.mktemp("django")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.kill()


def load(style, table="t", context=None):
    api = {"data_path": "results", **PAGING[style]}
    task = BookshopApiToWarehouseOperator(
        task_id="load", conn_id="django", endpoint=style, table=table, api=api, version_column="date_joined"
    )
    return run(task, context)


@pytest.mark.parametrize("style", PAGING)
def test_django_is_read_while_its_tokens_expire(db, connections, connect, django_url, style):
    db.create(CUSTOMERS)
    connect("django", host=django_url, login="client-credentials", password="SECRET", extra={"token_url": "/o/token/"})
    assert [load(style), load(style)] == [125, 1]


def test_two_tasks_share_a_refresh_token_that_rotates_and_leak_none(db, connections, connect, django_url, caplog):
    caplog.set_level(logging.INFO)
    db.create(CUSTOMERS)
    db.run(f"create table u ({CUSTOMERS})")
    extra = {"token_url": "/o/token/", "refresh_token": "PASTED"}
    connect("django", host=django_url, login="authorization-code", password="SECRET", extra=extra)
    contexts = [task_context(), task_context()]
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(load, ["cursor", "offset"], "tu", contexts)) == [125, 125]
    assert load("cursor") == 1
    tables = db.run("select tablename from pg_tables where schemaname = 'bookshop_meta'")
    seen = str(
        [caplog.text, [each["ti"].xcoms for each in contexts], [db.rows("*", f"bookshop_meta.{t}") for (t,) in tables]]
    )
    assert db.one("select count(*) from bookshop_meta.tokens") == 1
    assert not [secret for secret in ("PASTED", "SECRET", "Bearer") if secret in seen]


def test_a_relay_server_is_read_with_its_nested_lists(db, shop, connections, connect):
    class Line(graphene.ObjectType):
        sku = graphene.String()

    class Lines(graphene.relay.Connection):
        class Meta:
            node = Line

    class Order(graphene.ObjectType):
        id, updated_at, lines = graphene.Int(), graphene.DateTime(), graphene.relay.ConnectionField(Lines)

    class Orders(graphene.relay.Connection):
        class Meta:
            node = Order

    class Query(graphene.ObjectType):
        orders = graphene.relay.ConnectionField(Orders, since=graphene.String())

        def resolve_orders(self, info, since, **paging):
            return [order for order in orders if order["updated_at"] >= datetime.fromisoformat(since)]

    def respond(request):
        body = json.loads(request.body)
        return json_response(
            graphene.Schema(Query).execute(body["query"], variable_values=body.get("variables")).formatted
        )

    orders = [item(2 * number) | {"lines": [{"sku": "a"}, {"sku": "b"}]} for number in range(45)]
    shop.respond = respond
    db.create("id integer primary key, updated_at timestamptz")
    db.run("create table lines (order_id integer references t, sku text)")
    connect("relay", host=shop.url)
    query = """query ($after: String) { orders(first: 10, after: $after, since: "{since}") {
        edges { node { id updatedAt lines(first: 2) { edges { node { sku } } pageInfo { hasNextPage } } } }
        pageInfo { hasNextPage endCursor } } }"""
    api = {
        "body": {"query": query},
        "data_path": "data.orders.edges[].node",
        "next_path": "data.orders.pageInfo.endCursor",
        "more_path": "data.orders.pageInfo.hasNextPage",
        "page_param": "variables.after",
    }
    task = BookshopApiToWarehouseOperator(
        task_id="load",
        conn_id="relay",
        endpoint="graphql",
        table="t",
        api=api,
        children={"lines.edges[].node": "lines"},
    )
    assert [run(task), run(task), db.one("select count(*) from lines")] == [45, 1, 90]
    orders[-1]["lines"].append({"sku": "c"})
    with pytest.raises(Exception, match="is cut short"):
        run(task)
