"""What the page and the alerts say of each feed, in a real Airflow and a real browser."""

import os
import re
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect
from stdnum import ean

from bookshop_plugins.urls import view_path
from tests.support.page import feed_row, last_load

GOOD, BAD = "isbn,net_price\n0306406152,9.50\n", "isbn,net_price\n812971060,1.00\n"


def isbn(number):
    return f"978{number:09d}" + ean.calc_check_digit(f"978{number:09d}")


@pytest.fixture(scope="module")
def runs(airflow, put):
    """A run of each of these DAGs."""
    put("mixed/1.csv", BAD + f"0306406160,x{'y' * 300}\n"), put("mixed/2.csv", GOOD)
    put("private_table/secret-name.csv", "isbn,net_price\nsecret-value,1\n")
    put("changing/1.csv", "isbn,net_price\n0306406152,9.50\n0306406160,1.00\n")
    for number in range(40):
        put(f"many/part-{number:03d}.csv", f"isbn,net_price\n{isbn(number)},1\n")
    put("many/rejects.csv", GOOD + "".join(f"{isbn(1_000 + number)},free\n" for number in range(3_000)))
    failing, succeeding = ["mixed", "private_table", "no_bucket", "no_table"], ["many", "changing", "no_file_yet"]
    started = {name: airflow.trigger(name) for name in [*succeeding, *failing]}
    return {name: airflow.finish(run, "failed" if name in failing else "success") for name, run in started.items()}


def test_a_refused_file_flags_its_feed_though_a_good_one_came_after_it(runs, show):
    page = show()
    expect(feed_row(page, "mixed")).to_contain_text("Refused")
    expect(feed_row(page, "mixed")).to_contain_text("1 load: 1 inserted")
    expect(feed_row(page, "many")).to_contain_text("3,000")
    expect(feed_row(page, "no_file_yet")).to_contain_text("Waiting for a first file")
    order = ["Refused", "Failing", "Late", "Waiting for a first file", "Healthy"]
    states = [each for each in page.locator(".feeds .badge").all_inner_texts() if each in order]
    assert states == sorted(states, key=order.index)
    feed_row(page, "mixed").get_by_role("link").first.click()
    for view in (page, None):
        view = view or show(run=runs["mixed"])
        expect(view.locator("h2").first).to_have_text("Open problems")
        expect(view.get_by_label("Open problems")).to_contain_text("mixed/1.csv")


@pytest.mark.parametrize("remedy", ["corrected", "removed", "put back"])
def test_a_refusal_that_is_mended_says_so_and_leads_to_what_ended_it(airflow, stack, warehouse, put, show, remedy):
    name, good = f"mended/{remedy}.csv", f"isbn,net_price\n{isbn(len(remedy))},1\n"
    if remedy == "put back":
        put(name, good)
        airflow.finish(airflow.trigger("mended"))
    put(name, BAD)
    run = airflow.finish(airflow.trigger("mended"), "failed")
    stack.standins.storage.delete(f"tests/{name}") if remedy == "removed" else put(name, good)
    airflow.clear(run, "load")
    airflow.await_state(run, "load", "success")

    expect(feed_row(show(), "mended")).to_contain_text("Healthy")
    tab = show(run=run).locator("main")
    expect(tab).to_contain_text("Healthy")
    expect(tab).not_to_contain_text("Refused")
    page = show("load", id=last_load(warehouse, "mended", "refused"))
    expect(page.locator(".over")).to_contain_text("This is over")
    page.locator(".over a").click()
    expect(page.locator("h1")).to_contain_text("Healthy" if remedy == "removed" else "Success")


@pytest.mark.parametrize(("dag_id", "table"), [("no_bucket", "no_bucket"), ("no_table", "no_such_table")])
def test_a_failure_before_the_first_file_shows_its_error(runs, show, warehouse, dag_id, table):
    error = warehouse.one(
        "select split_part(error, E'\\n', 1) from bookshop_meta.feed_runs where dag_id = %s", [dag_id]
    )
    assert "no-such-bucket" in error or "no_such_table" in error
    row = feed_row(show(), table)
    expect(row).to_contain_text("Failing")
    expect(row).to_contain_text(error)
    expect(show(run=runs[dag_id]).locator("pre")).to_contain_text(error)


def test_a_feed_is_late_past_its_limit_and_failing_once_its_task_was_killed(runs, show, warehouse):
    own = "feed_id = (select max(feed_id) from bookshop_meta.feed_runs where dag_id = 'no_file_yet')"
    warehouse.run(f"update bookshop_meta.feeds set expect_every = '1 second' where {own}")
    expect(feed_row(show(), "no_file_yet")).to_contain_text("Late")
    warehouse.run(f"update bookshop_meta.feeds set expect_every = null where {own}")
    # That is how a task leaves its run when it is killed.
    warehouse.run("update bookshop_meta.feed_runs set outcome = 'running', error = null where dag_id = 'no_bucket'")
    expect(feed_row(show(), "no_bucket")).to_contain_text("was killed or marked")


def test_search_finds_a_file_and_a_rejected_row_within_the_days_chosen(runs, show):
    def search(page, text, **days):
        page.get_by_role("searchbox").fill(text)
        for name, day in days.items():
            page.locator(f"input[name={name}]").fill(str(day))
        page.get_by_role("button", name="Search").click()

    page, today, sought = show(), datetime.now(UTC).date(), isbn(3_777)
    search(page, "PART-017")
    expect(page.locator(".loads tbody tr")).to_have_text([re.compile("part-017.csv")])
    search(page, f"{sought[:3]}-{sought[3:]}", since=today, until=today)
    expect(page.locator(".rejects tbody tr")).to_have_count(1)
    expect(page.locator(".rejects")).to_contain_text(sought)
    search(page, sought, since="", until=today - timedelta(days=1))
    expect(page.locator("main")).to_contain_text("None were found")
    page = show("table", name="many")
    search(page, sought[5:])
    expect(page.locator(".rejects")).to_contain_text(sought)


def test_a_reader_finds_nothing_of_a_dag_that_they_may_not_read(runs, visit, warehouse):
    [(feed_id, feed_run_id, load_id)] = warehouse.run(
        "select feed_id, feed_run_id, load_id from bookshop_meta.loads where dag_id = 'private_table'"
    )
    views = [
        ("", {}),
        ("feed", {"id": feed_id}),
        ("run", {"id": feed_run_id}),
        ("table", {"name": "private_table"}),
        ("search", {}),
        ("search", {"text": "secret"}),
        ("search", {"text": "812", "since": "2020-01-01"}),
        *(("search", {"text": "value", **within}) for within in ({"feed": feed_id}, {"load": load_id})),
        ("search", {"text": "value", "table": "public.private_table"}),
    ]
    seen_by_admin = 0
    for view, query in views:
        seen_by_admin += "secret-name" in visit(view, **query).text
        shown = visit(view, "viewer", **query).text
        assert [each for each in ("secret-name", "secret-value", "tests/private") if each in shown] == []
    assert seen_by_admin >= len(views) - 2
    assert "net_price" not in visit("table", "viewer", name="private_table").text


def test_a_load_shows_its_changes_and_how_to_undo_it(airflow, runs, put, show, warehouse):
    put("changing/2.csv", f"isbn,net_price\n0306406152,8.25\n{isbn(1)},3.00\n")
    airflow.finish(airflow.trigger("changing"))
    load_id = last_load(warehouse, "changing")
    page = show("load", id=load_id)
    assert page.locator("main > h3").all_inner_texts() == [
        "Updated 9780306406157",
        "Deleted 9780306406164",
        f"Inserted {isbn(1)}",
    ]
    assert page.locator(".changes td").all_inner_texts() == ["net_price", "9.50", "8.25"]
    expect(page.locator("main")).to_contain_text(f"./dev undo {load_id}")
    refused = last_load(warehouse, "mixed", "refused")
    expect(show("load", id=refused).locator("main")).to_contain_text(f"./dev accept {refused} --skip")


def test_the_sidebars_button_leads_back_to_the_overview(runs, show_in_airflow, browser, warehouse):
    page = show_in_airflow("load", id=last_load(warehouse, "many"))
    browser.locator("a[href$='/plugin/bookshop']").click()
    expect(page.locator("h1")).to_contain_text("feeds")


def test_someone_who_has_signed_out_is_led_to_sign_in_and_back(airflow, runs, show_in_airflow, browser):
    page = show_in_airflow()
    browser.context.clear_cookies()
    page.get_by_role("link", name="public.many").last.click()
    page.get_by_role("link", name="Sign in").click()
    airflow.sign_in(browser)
    expect(page.locator("h1")).to_have_text("public.many", timeout=30_000)


def test_a_second_warehouse_opens_and_a_wrong_password_is_named_and_not_retried(airflow, db, put, show):
    names = {"host": "host", "port": "port", "schema": "dbname", "login": "user", "password": "password"}
    own = {"connection_id": "own", "conn_type": "postgres"} | {key: db.parameters[name] for key, name in names.items()}
    airflow.call("POST", "connections", **own)
    put("own_connection/1.csv", GOOD)
    run = airflow.finish(airflow.trigger("own_connection"))
    page = show(run=run)
    expect(page.locator("h1")).to_contain_text("Healthy")
    page.get_by_role("link", name="Bookshop", exact=True).click()
    expect(page.locator("h1")).to_have_text("1 feed")

    airflow.call("PATCH", "connections/own", **own | {"password": "not-the-password"})
    notice = show(warehouse="own").locator("main")
    expect(notice).to_contain_text("refused the login")
    expect(notice).not_to_contain_text("not answering")


@pytest.mark.parametrize(("theme", "width"), [("dark", 1280), ("light", 390)])
def test_each_view_follows_the_theme_and_fits_its_frame(airflow, runs, show, show_in_airflow, warehouse, theme, width):
    """Set SCREENSHOTS to a folder to keep a picture of each."""
    browser = show()
    browser.evaluate("theme => localStorage.setItem('theme', theme)", theme)
    browser.set_viewport_size({"width": width, "height": 900})
    feed_id = warehouse.one("select max(feed_id) from bookshop_meta.feed_runs where dag_id = 'mixed'")
    views = {
        "overview": {},
        "feed": {"view": "feed", "id": feed_id},
        "table": {"view": "table", "name": "many"},
        "changes": {"view": "load", "id": last_load(warehouse, "changing")},
        "search": {"view": "search", "text": "9780000010"},
        "refusal": {"view": "load", "id": last_load(warehouse, "mixed", "refused")},
    }

    def check(name):
        assert page.locator("h1").evaluate("h1 => getComputedStyle(h1).colorScheme") == theme
        assert page.locator("html").evaluate("html => html.scrollWidth <= html.clientWidth"), name
        if folder := os.environ.get("SCREENSHOTS"):
            browser.wait_for_timeout(500)
            browser.screenshot(path=f"{folder}/{name}-{theme}-{width}.png")

    if width > 600:  # On a phone, Airflow itself leaves a task's tab no room.
        page = show_in_airflow(run=runs["mixed"])
        check("task")
    page = show_in_airflow()
    for name, view in views.items():
        browser.main_frame.child_frames[0].goto(f"{airflow.url}/{view_path(**{'view': ''} | view)}")
        check(name)
    expect(page.locator(".cut")).to_have_text("… (cut)")
    assert page.locator(".rejects td.long").last.bounding_box()["width"] > 200


def test_slack_hears_once_of_a_feed_that_stays_broken_and_then_of_its_recovery(airflow, put, catchers):
    def heard():
        return [message["text"] for message in catchers.slack if "`hourly`" in message["text"]]

    def parsed_at():
        return airflow.call("GET", "dags/hourly")["last_parsed_time"]

    def run_with_callback(expected):
        # Airflow parses a file again after each callback. A callback that comes during a parse waits for
        # the next one, which is an hour away here, so no run may start before that parse is over.
        before = parsed_at()
        airflow.finish(airflow.trigger("hourly"), expected)
        airflow.wait_until(lambda: parsed_at() != before, "the callback and the parse that follows it")

    airflow.wait_for_dag("hourly")
    put("hourly/1.csv", BAD)
    run_with_callback("failed")
    run_with_callback("failed")
    put("hourly/1.csv", GOOD)
    run_with_callback("success")
    failure, recovery = heard()
    assert "*Failed first:* `load[tests/hourly/]`" in failure
    assert recovery.startswith(":white_check_mark: `load[tests/hourly/]` in `hourly` recovered")
