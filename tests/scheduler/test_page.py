"""The buttons and the Bookshop page, in a real Airflow and a real browser."""

import csv
from pathlib import Path

import httpx
import pytest

from tests.support.airflow import run_id

MARKUP = "<img src=x onerror=alert(1)>"
BAD_FILE = f"""ISBN;Net Price;Currency;Valid From
0306406152;9,50;EUR;31.01.2026
812971060;1,00;EUR;31.01.2026
0306406160;{MARKUP};EUR;31.01.2026
"""


@pytest.fixture(scope="module")
def failed(airflow, stack):
    """The run and the load of each DAG that fails on a bad file."""
    runs = {}
    for dag_id in ("private_file", "bad_file"):
        stack.standins.storage.put(f"tests/{dag_id}/prices.csv", BAD_FILE.encode())
        runs[dag_id] = airflow.finish(airflow.trigger(dag_id), "failed")
    return runs


def load_of(warehouse, dag_id):
    return warehouse.one("select max(load_id) from bookshop_meta.loads where dag_id = %s", [dag_id])


def test_a_refusal_fails_the_task_without_a_retry(airflow, failed):
    assert [(task["state"], task["try_number"]) for task in airflow.tasks(failed["bad_file"])] == [("failed", 1)]


def test_from_a_red_task_to_its_rejected_row_and_the_csv(airflow, failed, browser, warehouse):
    task_url = f"{airflow.url}/dags/bad_file/runs/{run_id(failed['bad_file'])}/tasks/load"
    browser.goto(f"{task_url}/details")
    browser.get_by_role("link", name="View in warehouse").click()
    page = browser.frame_locator("iframe")
    page.get_by_role("link", name=f"Load {load_of(warehouse, 'bad_file')}").last.click()
    page.get_by_role("cell", name="812971060", exact=True).wait_for()
    page.get_by_role("cell", name=MARKUP, exact=True).wait_for()

    def download():
        with browser.expect_download() as saved:
            page.get_by_role("link", name="Download CSV").click()
        return [row[1:5] for row in csv.reader(Path(saved.value.path()).read_text("utf-8-sig").splitlines())]

    rows = download()
    assert rows[1] == ["3", "isbn", "812971060", "fails the ISBN checksum"]

    page.get_by_role("link", name="bad_file / load").click()
    browser.wait_for_url("**/tasks/load")
    browser.locator("a[href$='plugin/bookshop-loads']").click()
    assert download() == rows


def test_every_route_is_closed_without_the_login(airflow, visit):
    from bookshop_plugins.page.app import create_app

    routes = [path.lstrip("/") for path in create_app().openapi()["paths"]]
    assert len(routes) >= 8
    assert {visit(route, user=None).status_code for route in routes} == {401}
    for app in ("bookshop", "bookshop-audit"):
        assert {httpx.get(f"{airflow.url}/{app}/{path}").status_code for path in ("docs", "openapi.json")} == {404}


def test_a_user_sees_only_the_loads_of_dags_that_they_may_read(failed, visit, warehouse):
    private = load_of(warehouse, "private_file")
    views = [
        ("load", {"id": private}),
        ("rejects.csv", {"id": private}),
        ("table", {"name": "public.bad_file"}),
        ("table", {"name": "public.bad_file", "dag_id": "private_file"}),
        ("task", {"dag_id": "private_file", "run_id": run_id(failed["private_file"]), "task_id": "load"}),
    ]
    for view, query in views:
        assert "tests/private_file" in visit(view, **query).text
        assert "tests/private_file" not in visit(view, "viewer", **query).text
    assert visit("load", "viewer", id=load_of(warehouse, "bad_file")).status_code == 200


def test_a_tables_loads_are_filtered_and_paged(failed, visit, warehouse):
    warehouse.run(
        "insert into bookshop_meta.loads (table_name, source, outcome, started_at, dag_id) "
        "select 'public.bad_file', 'old-' || n, 'skipped', now(), 'bad_file' from generate_series(1, 30) n"
    )
    first = visit("table", name="public.bad_file", outcome="skipped").text
    second = visit("table", name="public.bad_file", outcome="skipped", before=load_of(warehouse, "bad_file") - 24).text
    warehouse.run("delete from bookshop_meta.loads where source like 'old-%'")
    assert [(text.count(">old-"), "Older" in text, "prices.csv</a>" in text) for text in (first, second)] == [
        (25, True, False),
        (5, False, False),
    ]


def test_with_the_warehouse_down_or_empty_the_page_says_so(airflow, failed, visit, db):
    with airflow.warehouse_down():
        overview = visit("").text
        assert "The warehouse is not answering" in overview
        assert "bad_file / load" in overview, "What Airflow knows is shown all the same"
        assert airflow.call("GET", "dags")["total_entries"] > 0
    names = {"host": "host", "port": "port", "schema": "dbname", "login": "user", "password": "password"}
    fields = {field: db.parameters[name] for field, name in names.items()}
    for conn_type in ("bookshop_warehouse", "postgres"):
        airflow.call("POST", "connections", connection_id=conn_type, conn_type=conn_type, **fields)
    assert "Nothing has been loaded yet" in visit("", warehouse="bookshop_warehouse").text
    assert "No such warehouse" in visit("", warehouse="postgres").text


def test_the_links_are_right_for_templated_mapped_and_unstarted_tasks(airflow, stack):
    run = airflow.finish(airflow.trigger("links"), "failed")
    table, console = (
        "/plugin/bookshop/bookshop/table?name=",
        f"http://127.0.0.1:{stack.standins.ports.web}/console/endpoints/",
    )
    assert [tuple(airflow.links(run, *task).values()) for task in (["templated"], ["never_ran"], ["mapped", 0])] == [
        (f"{console}x/a%20b%26c", f"{table}raw.a%20b%26c"),
        (f"{console}orders", f"{table}raw.orders"),
        (f"{console}orders", f"{table}raw.from_xcom"),
    ]
    assert airflow.states(run)["mapped[1]"] == "failed", "A name from an XCom is never a file"


def test_both_plugins_are_listed_with_all_their_parts(airflow):
    plugins = {plugin["name"]: plugin for plugin in airflow.call("GET", "plugins")["plugins"]}
    parts = ("macros", "timetables", "operator_extra_links", "external_views", "fastapi_apps", "listeners")
    assert [len(plugins["bookshop"][part]) for part in parts] == [4, 1, 2, 2, 1, 2]
    assert [len(plugins["bookshop_audit"][part]) for part in parts] == [0, 0, 0, 0, 1, 1]
    assert airflow.call("GET", "plugins/importErrors")["import_errors"] == []
