"""The links' settings. tests/scheduler has them in a real Airflow."""

import pytest
from airflow.models.taskinstancekey import TaskInstanceKey

from bookshop import BookshopApiToWarehouseOperator
from bookshop_plugins import links

LOAD = BookshopApiToWarehouseOperator(task_id="load", endpoint="orders?key=1", table='Raw."Order Lines/&"')

KEY = TaskInstanceKey("dag", "load", "run")


def test_a_url_pattern_opens_the_teams_own_console(monkeypatch):
    monkeypatch.setenv("AIRFLOW__BOOKSHOP__WAREHOUSE_URL", "https://bi.example.com/{schema}?t={table}")
    assert (
        links.BookshopWarehouseLink().get_link(LOAD, ti_key=KEY) == "https://bi.example.com/raw?t=Order%20Lines%2F%26"
    )


def test_the_page_is_found_under_airflows_prefix(monkeypatch):
    monkeypatch.setenv("AIRFLOW__API__BASE_URL", "https://example.com/team/")
    assert (
        links.BookshopWarehouseLink()
        .get_link(LOAD, ti_key=KEY)
        .startswith("/team/plugin/bookshop/team/bookshop/table?name=")
    )


@pytest.mark.parametrize(
    ("console", "link"),
    [
        ("https://me:pw@example.com/admin/?token=1", "https://example.com/admin/endpoints/orders"),
        ("javascript:alert(1)", ""),
        (None, ""),
    ],
)
def test_the_console_link_is_a_web_address_with_no_secret(connect, console, link):
    connect("bookshop_api_default", conn_type="bookshop", extra={"console_url": console})
    assert links.BookshopConsoleLink().get_link(LOAD, ti_key=KEY) == link
