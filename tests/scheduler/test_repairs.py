"""Undo and accept from a load's page, in a real browser."""

import pytest
from playwright.sync_api import expect

from tests.support.database import Database
from tests.support.page import feed_row, last_load

SLOW = {"timeout": 90_000}
AIRFLOWS_TABLES = "select tablename from pg_tables where schemaname = 'public'"
LAST_SUCCESS = "select max(last_success_at) from bookshop_meta.table_status where table_name = 'public.repaired'"


def preview(page, button, text):
    page.get_by_role("button", name=button).click()
    panel = page.get_by_role("status")
    expect(panel).to_contain_text(text, **SLOW)
    return panel


def close_when_done(panel):
    expect(panel.locator("h3")).to_have_text("Done", **SLOW)
    panel.get_by_role("button", name="Close").click()


@pytest.fixture
def heard(catchers):
    before = len(catchers.slack)
    return lambda: [each["text"] for each in catchers.slack[before:] if "bookshop_repair" in each["text"]]


def test_accept_and_undo_take_a_click_a_preview_and_a_confirmation(
    airflow, stack, tmp_path, put, show, show_in_airflow, visit, warehouse, heard
):
    def has_rows(count):
        assert warehouse.one("select count(*) from repaired") == count

    airflow.wait_for_dag("bookshop_repair")
    put("repaired/1.csv", "isbn,net_price\n0306406152,9.50\n")
    airflow.finish(airflow.trigger("repaired"), "failed")
    page = show_in_airflow("load", id=(refused := last_load(warehouse, "repaired", "refused")))
    panel = preview(page, "Accept", "though it was refused as too short")
    has_rows(0)
    panel.get_by_role("button", name="Confirm").click()
    close_when_done(panel)
    expect(page.locator("main")).to_contain_text("It has been accepted by admin")
    airflow.finish(airflow.trigger("repaired"))

    loaded = last_load(warehouse, "repaired")
    for load_id in (refused, loaded):
        assert "accepted by admin" in visit("load", id=load_id).text
    assert ["data-action=" in visit("load", user, id=loaded).text for user in ("admin", "viewer")] == [True, False]
    form = {"logical_date": None, "conf": {"load_id": loaded, "apply": True}}
    as_viewer = {"Authorization": f"Bearer {airflow.token('viewer')}"}
    assert airflow.http.post("dags/bookshop_repair/dagRuns", json=form, headers=as_viewer).status_code == 403

    page = show("load", id=loaded)
    panel = preview(page, "Undo", "1 rows removed")
    Database(stack.warehouse, tmp_path).load("isbn,net_price\n0306406160,1\n", table="repaired")
    last_success = warehouse.one(LAST_SUCCESS)
    panel.get_by_role("button", name="Confirm").click()
    expect(panel.locator("h3")).to_contain_text("The table has changed since, so nothing was done", **SLOW)
    has_rows(2)

    # The request that starts the run arrives, but neither its reply nor any other gets through for a while.
    page.route("**/dagRuns", lambda route: (route.fetch(), route.abort()))
    panel.get_by_role("button", name="Confirm").click()
    expect(panel).to_contain_text("Still waiting")
    page.unroute_all(behavior="wait")
    expect(panel).not_to_contain_text("Still waiting")
    page.context.set_offline(True)
    try:
        expect(panel).to_contain_text("Still waiting")
    finally:
        page.context.set_offline(False)
    close_when_done(panel)
    has_rows(1)
    assert warehouse.one(LAST_SUCCESS) == last_success
    expect(page.locator("main")).to_contain_text("This load was undone by admin")
    page = show()
    expect(feed_row(page, "repaired").filter(has_text="s3://")).to_contain_text("Undone Undoing load")
    expect(page.locator("tr", has_text="public.repaired").locator("svg")).to_have_attribute(
        "aria-label", "Rows written each day; at most 1"
    )

    def deeds():
        # The confirmation that was refused has an alert too, whose callback may have to wait for a parse.
        airflow.ask_for_a_parse("bookshop_repair")
        return len(heard()) == 3 and [text.split(": `")[1] for text in heard() if text.startswith(":wrench:")]

    assert airflow.wait_until(deeds, "Slack", interval=2) == [
        f"admin` accepted load {refused}",
        f"admin` undid load {loaded}",
    ]
    previews = airflow.call("GET", "dags/bookshop_repair/dagRuns?order_by=run_after")["dag_runs"]
    assert [run["conf"]["apply"] for run in previews] == [False, True, False, True, True]
    log = airflow.call("GET", f"dags/bookshop_repair/dagRuns/{previews[2]['dag_run_id']}/taskInstances/repair/logs/1")
    [ending] = [line["event"].splitlines() for line in log["content"] if line["event"].startswith("Preview")]
    assert (ending[1].startswith("Undoing load"), ending[-1].startswith("Nothing has changed")) == (True, True)
    assert max(map(len, ending)) <= 100
    assert [line for line in log["content"] if line["event"].startswith("Done. Returned value was")] == []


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
    assert airflow.http.get("variables/bookshop_erase_secret").status_code == 404
    assert "erased a person" in airflow.wait_until(heard, "Slack")[0]
    stored = [
        *(airflow.query(f'select t::text from "{name}" t') for (name,) in airflow.query(AIRFLOWS_TABLES)),
        warehouse.run("select t::text from bookshop_meta.audit_events t"),
        [path.read_text(errors="replace") for path in airflow.home.rglob("*.log")],
        catchers.slack,
    ]
    assert value not in str(stored)
