"""No red task hides from the overview or the alerts, and its log can be read. In a real Airflow and a real browser."""

import os
import random
import re

import pytest
from lxml import html
from playwright.sync_api import expect

from tests.support.airflow import run_id
from tests.support.page import feed_row, last_load

GOOD = "isbn,net_price\n0306406152,9.50\n"
LAPTOP = {"width": 1366, "height": 657}


@pytest.fixture(scope="module")
def runs(airflow, put, warehouse):
    """The runs of the DAGs in hiding.py. They are started together, as each takes seconds."""
    warehouse.run("create table monthly (return_id text primary key, updated_at timestamptz)")
    put("checked/1.csv", GOOD), put("mixture/1.csv", GOOD), put("asked/1.csv", GOOD)
    started = {
        "newcomers": airflow.trigger("newcomers"),
        "months": airflow.trigger("months", lost="2020-01-01"),
        "elsewhere": airflow.trigger("elsewhere"),
        "asked": airflow.trigger("asked"),
        "earlier": airflow.trigger("mixture"),
        "later": airflow.trigger("mixture"),
    }
    return {name: airflow.finish(run, "success" if "mixture" in run else "failed") for name, run in started.items()}


def task_row(page, task_id):
    return page.locator(".feeds tr").filter(has_text=re.compile(rf" / {task_id}\b"))


def test_a_lost_month_is_failing_until_that_month_is_loaded(airflow, runs, show, visit):
    assert airflow.states(runs["months"]) == {"load[0]": "failed", "load[1]": "success"}
    tabs = [visit("task", dag_id="months", run_id=run_id(runs["months"]), task_id="load", map_index=n) for n in (0, 1)]
    assert ["No loads" in tab.text for tab in tabs] == [True, False]

    airflow.finish(airflow.trigger("months", lost="another backfill"))
    row = feed_row(show(), "monthly")
    expect(row.locator(".badge")).to_have_text("Failing")
    link = row.get_by_role("link", name="months / load[2020-01]")
    expect(link).to_have_attribute("href", f"/{runs['months'].replace('dagRuns', 'runs')}/tasks/load/mapped/0")
    airflow.mark(runs["months"], "load/0", "success")
    expect(feed_row(show(), "monthly").locator(".badge")).to_have_text("Healthy")


def test_a_feed_that_has_never_reached_the_ledger_is_listed_with_its_cause(airflow, runs, show):
    page = show()
    for task_id, state, cause in [
        ("load_awaited", "Late", "The wait for its file has failed. newcomers / wait_for_awaited"),
        ("load_templated", "Failing", "Its log has the cause. newcomers / load_templated"),
        ("load_misdirected", "Failing", "into no_such_warehouse"),
        ("load_mistimed", "Failing", "The feed 'mistimed' is not right: its schedule '0 6 * MON' cannot be used"),
        ("load_paused", "Paused", "Its DAG is paused"),
        ("load_pooled", "Failing", "no pool no_such_pool"),
    ]:
        expect(task_row(page, task_id).locator(".badge")).to_have_text(state)
        expect(task_row(page, task_id)).to_contain_text(cause)
    expect(task_row(page, "load_by_hand")).to_be_hidden()
    page.get_by_text("only when triggered").click()
    expect(task_row(page, "load_by_hand")).to_be_visible()
    expect(feed_row(page, "checked").locator(".badge")).to_have_text("Red downstream")
    expect(feed_row(page, "checked").locator(".alarm a")).to_have_text(["elsewhere / model", "newcomers / check"])
    assert airflow.states(runs["newcomers"])["load_checked"] == "success", "One entry's mistake spares the others"


def test_the_default_channel_hears_of_a_wrong_entry_and_of_a_feed_whose_webhook_is_missing(airflow, runs, catchers):
    def heard():
        # A callback that comes while the file is being parsed waits for the next parse.
        airflow.ask_for_a_parse("newcomers")
        messages = [each for each in catchers.slack if "`newcomers`" in each["text"]]
        return len(messages) == 2 and messages

    own, redirected = airflow.wait_until(heard, "Slack", interval=3)
    assert {each["channel"] for each in (own, redirected)} == {"#data-alerts"}
    assert "`load_mistimed`" in own["text"]
    assert redirected["text"].startswith("`#acme` could not be told through `missing`: `The conn_id")
    assert "*Failed first:* `load_templated`" in redirected["text"]


def test_whatever_the_tasks_states_a_feed_is_healthy_only_if_none_is_red(airflow, runs):
    chance = random.Random(39)
    tasks = ["wait_for_mixture", "load_mixture", "check", "model"]
    update = """
        update task_instance set state = %s, end_date = now() + %s * interval '1 minute'
        where dag_id = 'mixture' and run_id = %s and task_id = %s
    """
    seen = set()
    for _ in range(40):
        last_verdicts, is_paused = {}, chance.random() < 0.15
        with airflow.postgres.as_superuser(airflow.database) as connection:
            connection.execute("update dag set is_paused = %s where dag_id = 'mixture'", [is_paused])
            for minute, run in enumerate([runs["earlier"], runs["later"]]):
                for task in tasks:
                    state = chance.choice([*["success"] * 6, "failed", "upstream_failed", "skipped", None])
                    connection.execute(update, [state, minute, run_id(run), task])
                    if state in ("success", "failed") or (state, task) == ("upstream_failed", "load_mixture"):
                        last_verdicts[task] = state
        overview = html.fromstring(airflow.http.get(f"{airflow.url}/bookshop/").text)
        [shown] = overview.xpath("//tr[.//b='public.mixture']//*[contains(@class, 'badge')]")
        is_red = set(last_verdicts.values()) - {"success"}
        assert (shown.text == "Healthy") == (not is_red and not is_paused), (shown.text, last_verdicts, is_paused)
        seen.add(shown.text)
    assert seen == {"Healthy", "Failing", "Late", "Red downstream", "Paused"}


def test_a_question_comes_with_the_line_that_answers_it_for_good(runs, show, warehouse):
    for page in (
        lambda: show("table", name="asked"),
        lambda: show("load", id=last_load(warehouse, "asked", "refused")),
    ):
        expect(page().locator(".answers li")).to_have_text(['"min_rows": 0, if its deliveries may be of any size'])


def test_a_red_tasks_log_opens_on_its_cause_its_remedy_and_a_link(airflow, runs, browser, warehouse):
    """Set SCREENSHOTS to a folder to keep a picture of it."""
    load_id = last_load(warehouse, "asked", "refused")
    browser.set_viewport_size(LAPTOP)
    browser.goto(f"{airflow.url}/dags/asked/runs/{run_id(runs['asked'])}/tasks/load")
    ending = browser.locator(".event", has_text="./dev accept")
    link = ending.get_by_role("link")
    expect(link).to_be_in_viewport(ratio=1, timeout=60_000)
    if folder := os.environ.get("SCREENSHOTS"):
        browser.screenshot(path=f"{folder}/log.png")
    assert link.get_attribute("href") == f"{airflow.url}/plugin/bookshop/bookshop/load?id={load_id}"
    expect(ending).to_contain_text(re.compile(r'^Refused\s+s3://.* under min_rows=2.*"min_rows": 0,', re.DOTALL))
    # A line is seen if what lies at its two ends is the message itself.
    seen = ending.evaluate("""message => [...message.getClientRects()].filter(line => line.width > 1).map(line =>
        [line.left + 1, line.right - 1].every(x => message.contains(document.elementFromPoint(x, line.top + 4))))""")
    assert len(seen) > 5
    assert all(seen)
