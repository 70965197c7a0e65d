"""The sample's DAGs, laid out as on Astronomer. These tests run in order, on one warehouse."""

import json
import os
from types import SimpleNamespace
from urllib.parse import quote

import httpx
import pytest

from tests.sample.marts import assert_marts_match_the_shop, records
from tests.support.airflow import run_id
from tests.support.audit import assert_events_match_airflow
from tests.support.bucket import s3_client
from tests.support.database import Database
from tests.support.pgbouncer import pgbouncer
from tests.support.redshift import redshift

pytestmark = pytest.mark.scheduler

MARTS = ["daily_web_sales", "daily_sales", "bestsellers", "reorders"]


def marts(warehouse):
    return {name: warehouse.run(f"select * from marts.{name} m order by m") for name in MARTS}


def slack_about(airflow, catchers, run):
    return airflow.wait_until(lambda: [each for each in catchers.slack if run_id(run) in each["text"]], "Slack")


def test_the_scheduled_run_fills_an_empty_warehouse_and_a_late_partner_holds_up_only_its_mart(
    airflow, stack, warehouse, catchers
):
    warehouse.run("drop schema if exists raw, staging, marts cascade")
    stack.standins.storage.late.add("stock")
    airflow.wait_for_dag("bookshop_daily")
    airflow.call("PATCH", "dags/bookshop_daily", is_paused=False)
    [scheduled] = airflow.wait_until(lambda: airflow.call("GET", "dags/bookshop_daily/dagRuns")["dag_runs"], "the run")
    assert scheduled["run_type"] == "scheduled"
    run = f"dags/bookshop_daily/dagRuns/{quote(scheduled['dag_run_id'], safe='')}"

    for name in MARTS[:-1]:
        airflow.await_state(run, f"marts.{name}_model_build", "success")
    states = airflow.states(run)
    assert (states["wait_for_stock"], states["marts.reorders_model_build"]) == ("deferred", None)

    stack.standins.storage.late.clear()
    airflow.clear(run, "wait_for_stock")  # Sooner than its next look.
    airflow.finish(run)
    assert_marts_match_the_shop(stack, warehouse)
    assert_events_match_airflow(airflow, catchers, run)
    assets = {
        event["name"]: event["extra"]
        for event in airflow.call("GET", "assets/events?source_dag_id=bookshop_daily")["asset_events"]
    }
    assert {f"marts.{name}" for name in MARTS} <= assets.keys()
    assert assets["raw.orders"]["inserted"] == len(records(stack, "orders"))
    assert [message for message in catchers.slack if "bookshop_daily" in message["text"]] == []


def test_each_mirrored_table_has_its_asset_its_lineage_and_its_row_on_the_tasks_tab(airflow):
    events = airflow.call("GET", "assets/events?source_task_id=load_erp")["asset_events"]
    inserted = {event["name"]: event["extra"]["inserted"] for event in events}
    assert inserted == {"erp.stores": 4, "erp.staff": 3, "erp.opening_hours": 24}
    lineage = [json.loads(path.read_text()) for path in airflow.home.glob("lineage-*")]
    [done] = [each for each in lineage if each["job"]["name"].endswith(".load_erp") and each["eventType"] == "COMPLETE"]
    assert {each["name"] for each in done["outputs"]} == {f"secure.{name}" for name in inserted}
    run = f"dags/bookshop_daily/dagRuns/{quote(events[0]['source_run_id'], safe='')}"
    address = airflow.links(run, "load_erp")["View in warehouse"].removeprefix("/plugin/bookshop")
    page = airflow.http.get(airflow.url + address).raise_for_status().text
    assert all(text in page for text in ("3 mirrored tables", "erp.opening_hours", "24 inserted"))


def test_it_ran_from_an_image_with_no_dags_and_not_as_root(airflow):
    scheduler = airflow.processes["scheduler"].family()[0]
    assert scheduler.uids().effective != 0
    assert not os.path.exists(scheduler.environ()["AIRFLOW__CORE__DAGS_FOLDER"])
    sources = [plugin["source"] for plugin in airflow.call("GET", "plugins")["plugins"] if plugin["name"] == "bookshop"]
    assert sources == ["$PLUGINS_FOLDER/bookshop_plugin.py"]


def test_openlineage_has_one_graph_from_the_file_and_the_api_to_the_mart(airflow, stack, secure):
    events = [json.loads(path.read_text()) for path in airflow.home.glob("lineage-*")]
    done = {event["job"]["name"]: event for event in events if event["eventType"] == "COMPLETE"}
    name = lambda dataset: f"{dataset['namespace']}/{dataset['name'].lstrip('/')}"  # noqa: E731
    warehouse = f"postgres://127.0.0.1:{secure['port']}/secure"
    feeding = {f"{warehouse}.marts.reorders"}
    for _ in done:
        for event in done.values():
            if feeding.intersection(map(name, event["outputs"])):
                feeding.update(map(name, event["inputs"]))
    api = f"http://127.0.0.1:{stack.standins.ports.web}/api/orders"
    assert {"s3://bookshop-partners/partners/stock", f"{warehouse}.raw.stock", api} <= feeding
    [table] = done["bookshop_daily.load_stock"]["outputs"]
    assert table["outputFacets"]["outputStatistics"]["rowCount"] == 630
    assert [field["name"] for field in table["facets"]["schema"]["fields"]][:3] == ["isbn", "region", "on_hand"]
    [checked] = done["bookshop_daily.check_stock"]["inputs"]
    assert (name(checked), checked["inputFacets"]["dataQualityAssertions"]["assertions"][0]["success"]) == (
        name(table),
        True,
    )


def test_the_asset_graph_leads_from_a_raw_table_through_staging_to_the_marts(airflow, browser):
    airflow.wait_for_dag("bookshop_daily")
    assets = {asset["name"]: asset["id"] for asset in airflow.call("GET", "assets?limit=100")["assets"]}
    address = f"{airflow.url}/ui/dependencies?node_id=asset:{assets['raw.stock']}&dependency_type=data"
    graph = airflow.http.get(address).raise_for_status().json()
    reached = {f"asset:{assets['raw.stock']}"}
    for _ in graph["edges"]:
        reached |= {edge["target_id"] for edge in graph["edges"] if edge["source_id"] in reached}
    names = {name for name, number in assets.items() if f"asset:{number}" in reached}
    assert names == {"raw.stock", "staging.stg_stock", "marts.reorders"}
    browser.set_viewport_size({"width": 4_000, "height": 760})  # The graph draws only what is in sight.
    browser.goto(f"{airflow.url}/assets/{assets['raw.stock']}")
    browser.get_by_text("Task Dependencies").click()
    for name in ("staging.stg_stock", "marts.reorders"):
        browser.get_by_role("link", name=name, exact=True).wait_for()


def test_a_hook_and_a_dag_in_a_subfolder_find_their_table_files(airflow):
    run = airflow.trigger("in_a_subfolder")
    assert airflow.links(run, "load")["View in warehouse"].endswith("name=raw.returns")
    airflow.finish(run)


@pytest.fixture(scope="module")
def second_night(airflow, secure):
    """A customer is erased and her region's orders are spoilt. Then a backfill runs beside the nightly DAG."""
    warehouse, days = Database(secure), "region = 'us' and updated_at::date between '2026-02-10' and '2026-04-05'"
    before, email = marts(warehouse), warehouse.one(f"select max(ship_email) from raw.orders where {days}")
    erasure = warehouse.erase_person(email)
    warehouse.run(f"update raw.orders set quantity = 9 where {days}")
    daily = airflow.trigger("bookshop_daily")
    backfill = airflow.trigger("bookshop_backfill", region="us", start="2026-02-10", end="2026-04-05")
    early_links = airflow.links(backfill, "load_orders")
    airflow.finish(backfill), airflow.finish(daily)
    return SimpleNamespace(
        marts_before=before, email=email, erasure=erasure, daily=daily, backfill=backfill, early_links=early_links
    )


def test_a_backfill_beside_a_manual_run_mends_its_region_and_tells_the_analysts(
    airflow, stack, warehouse, catchers, second_night
):
    before, daily, backfill = second_night.marts_before, second_night.daily, second_night.backfill
    assert second_night.early_links["View in warehouse"].endswith("name=raw.orders")
    assert [task for task in airflow.states(backfill) if "[" in task] == [f"load_orders[{n}]" for n in range(3)]
    assert {task["try_number"] for run in (daily, backfill) for task in airflow.tasks(run)} == {1}
    assert_marts_match_the_shop(stack, warehouse)
    changes = "select sum(inserted + updated + deleted) from bookshop_meta.loads where run_id = %s"
    assert (marts(warehouse), warehouse.one(changes, [run_id(daily)])) == (before, 0), "A second run changes nothing"
    events = airflow.call("GET", "assets/events?source_dag_id=bookshop_backfill")["asset_events"]
    assert {"raw.orders", *(f"marts.{name}" for name in MARTS)} <= {event["name"] for event in events}
    [message] = slack_about(airflow, catchers, backfill)
    assert "(`load_orders[us, 2026-03]`)" in message["text"]
    assert warehouse.run("select 1 from bookshop_meta.feed_runs where receipt::text like '%load again%'") == []
    assert (message["path"], message["channel"], message["text"].count("updated")) == (
        "/slack/analysts",
        "#analytics",
        3,
    )


def test_a_customer_is_erased_and_the_marts_keep_her_revenue(warehouse, second_night):
    assert second_night.erasure.still_stands == {}
    assert warehouse.one("select count(*) from raw.orders where ship_email = %s", [second_night.email]) == 0
    assert warehouse.one("select count(*) from raw.orders where ship_email is null and ship_name is null") > 0
    assert marts(warehouse) == second_night.marts_before


@pytest.mark.parametrize(
    ("conf", "cause"),
    [
        ({"region": "mars"}, "param region"),
        ({"start": "31/01/2026"}, "param start"),
        ({"end": "2026-02-30"}, "param end"),
        ({"end": None}, "param end"),
        ({"start": "2026-03-02", "end": "2026-03-01"}, "is before the first"),
        ({"start": "2026-03-02"}, "is before the first"),
        ({"start": "0026-03-01", "end": "2026-03-02"}, "check the years"),
    ],
)
def test_the_backfills_form_is_checked_before_a_run_starts(airflow, conf, cause):
    airflow.wait_for_dag("bookshop_backfill")
    before = airflow.call("GET", "dags/bookshop_backfill/dagRuns")["total_entries"]
    with pytest.raises(httpx.HTTPStatusError, match="400") as refused:
        airflow.trigger("bookshop_backfill", **conf)
    assert cause in refused.value.response.json()["detail"]
    assert airflow.call("GET", "dags/bookshop_backfill/dagRuns")["total_entries"] == before


def test_partner_feeds_load_and_their_rejects_are_reported(airflow, warehouse, catchers):
    airflow.wait_for_dag("bookshop_partner_files")
    airflow.call("PATCH", "dags/bookshop_partner_files", is_paused=False)
    [message] = airflow.wait_until(
        lambda: [m for m in catchers.slack if "bookshop_partner_files" in m["text"]], "Slack"
    )
    airflow.call("PATCH", "dags/bookshop_partner_files", is_paused=True)
    assert "succeeded with 1 rejected row" in message["text"]
    assert "210 read = 209 inserted + 1 rejected" in message["text"]
    assert warehouse.one("select count(*) from raw.reviews") == 30


def test_the_examples_run(airflow, stack, warehouse):
    stack.standins.api.exports.seconds = 1
    sensors, hook, export = map(airflow.trigger, ["example_sensor_modes", "example_hook_in_task", "example_export"])
    assert airflow.states(airflow.finish(sensors)) == {
        "poke": "success",
        "reschedule": "skipped",
        "deferrable": "success",
    }
    yesterday = warehouse.one("select count(*) from raw.orders where order_date = current_date - 1")
    assert airflow.xcom(airflow.finish(hook), "count_yesterday") == yesterday > 0
    assert airflow.xcom(airflow.finish(export), "export_orders", "receipt")["unchanged"] > 0
    assert airflow.links(hook, "create_table")["View in warehouse"].endswith("name=public.order_values")


def test_the_backfills_form_says_that_its_days_are_out_of_order(airflow, browser):
    airflow.wait_for_dag("bookshop_backfill")
    browser.goto(f"{airflow.url}/dags/bookshop_backfill")
    browser.get_by_test_id("trigger-dag-button").first.click()
    browser.locator("input[name=element_start]").fill("2026-03-02")
    browser.locator("input[name=element_end]").fill("2026-03-01")
    browser.get_by_test_id("trigger-dag-submit").click()
    browser.get_by_text("The last day, 2026-03-01, is before the first").first.wait_for()
    assert browser.locator("input[name=element_start]").input_value() == "2026-03-02", "The form is still open"
    assert browser.get_by_test_id("trigger-dag-submit").is_enabled()


def test_the_redshift_example_runs_through_amazons_operator_and_driver(airflow, stack, db):
    s3 = s3_client(stack.standins.ports.s3)
    direct = stack.warehouse | {"dbname": "pooled"}
    with pgbouncer(stack.folder / "redshift", direct, "session") as pooler, redshift(pooler, s3) as (port, copies):
        login = {"login": db.parameters["user"], "password": db.parameters["password"], "schema": "pooled"}
        extra = json.dumps({"ssl": False, "client_protocol_version": 0})
        airflow.call(
            "POST",
            "connections",
            connection_id="redshift_default",
            conn_type="redshift",
            host="127.0.0.1",
            port=port,
            extra=extra,
            **login,
        )
        extra = json.dumps({"region_name": "us-east-1", "endpoint_url": s3.meta.endpoint_url})
        airflow.call(
            "POST",
            "connections",
            connection_id="aws_default",
            conn_type="aws",
            login="key",
            password="secret",
            extra=extra,
        )
        for _ in range(2):
            airflow.finish(airflow.trigger("example_redshift"))
    assert (len(copies), db.one("select count(*) from public.stock")) == (2, 630)
