"""The page agrees with Airflow, and shows all that the ledger knows, in a real browser."""

import os
import re
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.feeds.files import load_prefix
from bookshop_ingest.ledger.entries import Feed
from bookshop_ingest.ledger.status import of_feeds
from bookshop_ingest.load.run import open_run
from bookshop_local.standin.collection import Collection
from tests.support.bucket import Folder
from tests.support.database import Database
from tests.support.page import feed_row, last_load
from tests.support.shop import ITEMS, item

GOOD = "isbn,net_price\n0306406152,9.50\n"
REMOVABLE = """
from airflow.sdk import DAG
from bookshop import BookshopFilesToWarehouseOperator

with DAG("removable", schedule=None):
    for name in {names}:
        BookshopFilesToWarehouseOperator(task_id=name, prefix="s3://no-such-bucket/" + name, table="removable")
"""


@pytest.fixture
def local(airflow, stack, tmp_path):
    """Airflow's warehouse, to be loaded from outside it."""
    return Database(stack.warehouse, tmp_path)


def test_a_refused_month_stays_open_and_each_region_has_its_row(airflow, stack, warehouse, show):
    march, may = (datetime(2026, month, 15, tzinfo=UTC) for month in (3, 5))
    warehouse.run(f"create table regional ({ITEMS})")
    records = {"eu": [item(1, "x", march), item(2, 0, may)], "us": [item(3, 0, march)]}
    stack.standins.api.collections["regional"] = Collection(
        "id", [record | {"region": region} for region, own in records.items() for record in own]
    )
    for region, month, outcome in (("eu", 3, "failed"), ("eu", 5, "success"), ("us", 3, "success")):
        bounds = {"since": f"2026-0{month}-01", "until": f"2026-0{month + 1}-01"}
        airflow.finish(airflow.trigger("regions", region=region, **bounds), outcome)

    page = show()
    expect(feed_row(page, "regional")).to_have_text(
        [re.compile("/eu.*Refused", re.DOTALL), re.compile(r"/us\s+Healthy")]
    )
    feed_row(page, "regional").first.get_by_role("link").first.click()
    expect(page.get_by_label("Open problems")).to_contain_text("from 2026-03-01 until 2026-04-01")
    expect(page.locator(".loads")).to_contain_text("from 2026-05-01 until 2026-06-01")
    page = show("load", id=last_load(warehouse, "regions", "refused"))
    expect(page.get_by_role("button", name="Set aside")).to_be_visible()
    expect(page.locator("main")).not_to_contain_text("This is over")


def test_a_feed_is_healthy_only_while_its_last_task_has_succeeded(airflow, stack, local, put, show, browser):
    put("awaited/1.csv", GOOD)
    first = airflow.finish(airflow.trigger("awaited"))
    expect(feed_row(show(), "awaited")).to_contain_text("Healthy")
    airflow.mark(first, "load_prices", "failed")
    expect(feed_row(show(), "awaited")).to_contain_text("Failing")

    # A run of the same feed from the command line must not hide what becomes of its task.
    feed = Feed("bookshop_storage_default", "tests/awaited/")
    with open_run(local.destination("awaited"), feed) as run:
        load_prefix(run, Folder(stack).bucket, feed.location)
    airflow.finish(airflow.trigger("awaited", file="never.csv"), "failed")
    row = feed_row(show(), "awaited")
    expect(row).to_contain_text("Late")
    row.get_by_role("link", name="awaited / wait_for_prices").click()
    browser.wait_for_url("**/tasks/wait_for_prices*", wait_until="commit")


def test_a_feed_that_is_removed_is_retired_but_not_one_whose_file_is_broken(airflow, stack, warehouse, show):
    def states():
        with warehouse.connect() as connection:
            return {feed.source[-1]: feed.state for feed in of_feeds(connection) if feed.table == "public.removable"}

    def deploy(text, has_arrived):
        (stack.folder / "scratch/removable.py").write_text(text)
        if airflow.http.get("dags/removable").is_success:
            airflow.ask_for_a_parse("removable")
        airflow.wait_until(has_arrived, "the DAG's file to be read", seconds=60)

    warehouse.run("create table removable (id integer)")
    deploy(REMOVABLE.format(names=["a", "b"]), lambda: airflow.http.get("dags/removable").is_success)
    airflow.finish(airflow.trigger("removable"), "failed")
    deploy(REMOVABLE.format(names=["a"]), lambda: airflow.call("GET", "dags/removable/tasks")["total_entries"] == 1)
    airflow.wait_until(lambda: states() == {"a": "failing", "b": "retired"}, "the ledger, with no one at the page")

    deploy(REMOVABLE.format(names="mistake"), lambda: airflow.call("GET", "importErrors")["total_entries"])
    expect(feed_row(show(), "removable").locator(".badge")).to_have_text(["Failing", "Retired"])
    (stack.folder / "scratch/removable.py").unlink()
    airflow.wait_until(
        lambda: not airflow.call("GET", "importErrors")["total_entries"], "the file to be missed", seconds=60
    )
    expect(feed_row(show(), "removable").locator(".badge")).to_have_text(["Retired", "Retired"])
    # A refusal is all that a retired feed may have left, and nothing will come to end it.
    warehouse.run("""
        insert into bookshop_meta.loads (table_name, source, outcome, error, started_at, dag_id, feed_id, feed_run_id)
        select 'public.removable', source, 'refused', 'No', now(), dag_id, feed_id, feed_run_id
        from bookshop_meta.feed_runs where dag_id = 'removable'
    """)
    page = show("table", name="removable")
    expect(page.locator(".feeds .badge")).to_have_text(["Retired", "Retired"])
    expect(page.get_by_label("Open problems")).to_have_count(0)


def test_the_overview_finds_any_cell_in_any_letter_case_and_says_what_is_past(local, show):
    local.run("create table shelves (town text, code text, quantity integer)")
    with pytest.raises(Refusal):
        local.load("town,code,quantity\nKöln,978-3-16-148410-0,many\n", name="Zürich.csv", table="shelves")
    for text in ("KÖLN", "9783161484100"):
        expect(show("search", text=text).locator(".rejects tbody tr")).to_have_text(
            [re.compile("^(?!.*Past).*many", re.DOTALL)]
        )
    local.load("town,code,quantity\nKöln,978-3-16-148410-0,3\n", name="Zürich.csv", table="shelves")
    expect(show("search", text="köln").locator(".rejects .badge")).to_have_text("Past")
    expect(show("search", text="ZÜRICH").locator(".loads tbody tr")).to_have_count(2)


def test_a_search_says_when_it_has_not_read_every_reject_whole_and_offers_to(local, show):
    local.run("create table crowded (note text, quantity integer)")
    rows = "".join(f"row{number}z,x\n" for number in range(10_100))
    local.load(f"note,quantity\nfine,1\n{rows}", table="crowded", max_rejected=20_000)
    page = show("search", text="row10099z")
    page.get_by_role("link", name="Look through all the rows").click()
    expect(page.locator(".rejects")).to_contain_text("row10099z")
    local.run("delete from bookshop_meta.rejects where raw ->> 'note' like 'row%z'")


def test_a_child_table_control_totals_a_rows_history_and_erasures_are_shown(local, show):
    local.run("""
        create table baskets (id integer primary key, owner text, _load_id bigint);
        create table basket_lines (basket_id integer references baskets on delete cascade, quantity integer);
        create table tariffs (id integer primary key, price numeric, _load_id bigint)
    """)
    records = [{"id": 1, "owner": "someone@example.com", "lines": [{"quantity": 1}, {"quantity": 2}]}]
    local.load_records(records, "baskets", children={"lines": "basket_lines"})
    expect(show("table", name="basket_lines").locator(".loads")).to_contain_text("2 inserted, 0 deleted")
    loaded_at = show("table", name="baskets").locator("dl time").get_attribute("datetime")
    local.erase("owner", "someone@example.com", "baskets")
    page = show("table", name="baskets")
    expect(page.locator(".erasures")).to_contain_text(re.compile("by owner.*1 rows of public.baskets", re.DOTALL))
    expect(page.locator("dl time")).to_have_attribute("datetime", loaded_at)
    expect(page.locator("main")).not_to_contain_text("someone@")

    options = {"table": "tariffs", "history": True, "control_row": ["TRL", "{price}"]}
    for price in ("1.50", "2.50"):
        [load_id] = local.load(f"id,price\n7,{price}\nTRL,{price}\n", **options).load_ids
    page = show("load", id=load_id)
    expect(page.locator(".control tbody td")).to_have_text(["price", "2.50", "2.50"])
    page.get_by_role("link", name="This row's history").click()
    expect(page.locator(".states td:last-child")).to_have_text(["2.50", "1.50"])
    page = show("table", name="tariffs")
    page.get_by_label("id", exact=True).fill("not a number")
    page.get_by_role("button", name="Show its history").click()
    expect(page.locator("main")).to_contain_text("no row with this key")


def test_a_rows_history_is_found_by_its_key_as_a_file_has_it_and_fits_a_phone(local, show):
    local.run("create table editions (isbn bookshop_meta.isbn primary key, title text, price numeric, _load_id bigint)")
    local.load("isbn,title,price\n9781243910004,A Title of the Usual Length,12.50\n", table="editions", history=True)
    page = show("row", table="public.editions", key="978-1-243-91000-4")
    page.set_viewport_size({"width": 390, "height": 800})
    expect(page.locator(".states td:last-child")).to_have_text("12.50")
    expect(page.locator(".states td:last-child")).to_be_in_viewport(ratio=1)


def test_a_file_that_was_sent_ahead_is_shown_with_its_day(local, stack, put, show):
    local.run("create table offers (isbn bookshop_meta.isbn primary key, net_price numeric, _load_id bigint)")
    day = (datetime.now(UTC) + timedelta(days=9)).date()
    put(f"offers/prices_{day}.csv", GOOD)
    feed = Feed("bookshop_storage_default", "tests/offers/")
    with open_run(local.destination("offers", order_by="valid_from"), feed) as run:
        load_prefix(run, Folder(stack).bucket, feed.location)
    expect(feed_row(show(), "offers").locator(".waiting")).to_have_text(f"prices_{day}.csv waits for its day, {day}.")


def test_a_mirror_is_one_feed_that_unfolds_into_its_tables(airflow, warehouse, show):
    warehouse.run("""
        create schema shop_floor; create schema floor;
        create table shop_floor.tills (id integer primary key); insert into shop_floor.tills values (1);
        create table shop_floor.racks (id integer primary key); insert into shop_floor.racks values (1);
        create table floor.racks as select 2 as id
    """)
    airflow.finish(airflow.trigger("mirrored"), "failed")
    page = show()
    rows = page.locator(".mirror tr:visible")
    expect(rows).to_have_text([re.compile("1 did not load: floor.racks has rows.*2 tables.*Failing", re.DOTALL)])
    page.get_by_text("2 tables").click()
    expect(rows.locator("b")).to_have_text(["floor", "floor.racks", "floor.tills"])
    expect(rows.locator(".badge")).to_have_text(["Failing", "Failing", "Healthy"])
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/mirror.png", full_page=True)
