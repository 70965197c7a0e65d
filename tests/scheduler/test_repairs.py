"""Undo and accept from a load's page, in a real browser."""

import pytest
from playwright.sync_api import expect

from tests.support.page import feed_row, last_load

SLOW = {"timeout": 90_000}


def preview_and_confirm(page, button, preview, meanwhile):
    page.get_by_role("button", name=button).click()
    panel = page.get_by_role("status")
    expect(panel).to_contain_text(preview, **SLOW)
    meanwhile()
    panel.get_by_role("button", name="Confirm").click()
    expect(panel.locator("h3")).to_have_text("Done", **SLOW)
    panel.get_by_role("button", name="Close").click()


@pytest.fixture
def heard(catchers):
    before = len(catchers.slack)
    return lambda: [each["text"] for each in catchers.slack[before:] if "bookshop_repair" in each["text"]]


def test_accept_and_undo_take_a_click_a_preview_and_a_confirmation(
    airflow, put, show, show_in_airflow, visit, warehouse, heard
):
    def has_rows(count):
        assert warehouse.one("select count(*) from repaired") == count

    airflow.wait_for_dag("bookshop_repair")
    put("repaired/1.csv", "isbn,net_price\n0306406152,9.50\n")
    airflow.finish(airflow.trigger("repaired"), "failed")
    page = show_in_airflow("load", id=(refused := last_load(warehouse, "repaired", "refused")))
    preview_and_confirm(page, "Accept", "though it was refused as too short", lambda: has_rows(0))
    expect(page.locator("main")).to_contain_text("It has been accepted by admin")
    airflow.finish(airflow.trigger("repaired"))

    loaded = last_load(warehouse, "repaired")
    assert ["data-action=" in visit("load", user, id=loaded).text for user in ("admin", "viewer")] == [True, False]
    form = {"logical_date": None, "conf": {"load_id": loaded, "apply": True}}
    as_viewer = {"Authorization": f"Bearer {airflow.token('viewer')}"}
    assert airflow.http.post("dags/bookshop_repair/dagRuns", json=form, headers=as_viewer).status_code == 403

    page = show("load", id=loaded)
    preview_and_confirm(page, "Undo", "1 rows removed", lambda: has_rows(1))
    has_rows(0)
    expect(page.locator("main")).to_contain_text("This load was undone by admin")
    page = show()
    expect(feed_row(page, "repaired")).to_contain_text("Undone Undoing load")
    expect(page.locator("tr", has_text="public.repaired").locator("svg")).to_have_attribute(
        "aria-label", "Rows written each day; at most 0"
    )
    airflow.wait_until(lambda: len(heard()) == 2, "Slack")
    assert [text.split(": `")[1] for text in heard()] == [
        f"admin` accepted load {refused}",
        f"admin` undid load {loaded}",
    ]


def test_only_a_repair_that_was_meant_alerts_when_it_fails(airflow, heard):
    runs = [airflow.trigger("bookshop_repair", load_id=987_654, apply=apply) for apply in (False, True)]
    for run in runs:
        assert "There is no load 987654" in airflow.xcom(airflow.finish(run, "failed"), "repair", "refusal")
    meant = airflow.call("GET", runs[1])["dag_run_id"]

    def has_heard():
        # A callback that comes while the file is being parsed waits for the next parse.
        airflow.ask_for_a_parse("bookshop_repair")
        return heard()

    airflow.wait_until(has_heard, "Slack", interval=3)
    assert [meant in text for text in heard()] == [True]


def test_a_person_is_erased_from_the_form_and_the_value_is_kept_nowhere(airflow, warehouse, catchers, heard):
    value = "seldom.seen@example.com"
    warehouse.run("create table members (id integer primary key, email text)")
    warehouse.load_records([{"id": 1, "email": value}], "members", personal=["email"])
    airflow.wait_for_dag("bookshop_repair")
    airflow.call("POST", "variables", key="bookshop_erase_secret", value=value)
    assert value not in str(airflow.call("GET", "variables"))
    airflow.finish(airflow.trigger("bookshop_repair", action="erase", apply=True))

    assert warehouse.rows(table="members") == [(1, None)]
    assert "bookshop_erase_secret" not in str(airflow.call("GET", "variables"))
    assert "erased a person" in airflow.wait_until(heard, "Slack")[0]
    tables = airflow.query("select quote_ident(tablename) from pg_tables where schemaname = 'public'")
    stored = [
        *(airflow.query(f"select t::text from {name} t") for (name,) in tables),
        warehouse.run("select t::text from bookshop_meta.audit_events t"),
        [path.read_text(errors="replace") for path in airflow.home.rglob("*.log")],
        catchers.slack,
    ]
    assert value not in str(stored)
