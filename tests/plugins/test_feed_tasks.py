import os
import runpy
import shutil
import sys
from types import SimpleNamespace

import pytest
from airflow.dag_processing.dagbag import BundleDagBag
from airflow.sdk import DAG, BaseOperator, TaskGroup
from airflow.sdk.exceptions import AirflowFailException

import bookshop
from bookshop_feed_tasks import broken_feeds, load_tasks, own_schedules
from bookshop_marts import marts_group
from tests.support.context import run

ENTRY = {"prefix": "acme/", "table": "raw.acme"}


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (ENTRY | {"max_rejects": 1}, "has no option 'max_rejects'; did you mean 'max_rejected'"),
        (ENTRY | {"on_change": "replaced"}, "on_change= must be 'append' or 'replace'"),
        (ENTRY | {"endpoint": "acme"}, 'either an "endpoint"'),
        (ENTRY | {"table": "no_such.sql"}, "no_such.sql was not found"),
        ({"prefix": "acme/"}, "table"),
        (ENTRY | {"slack_conn_id": "acme"}, "name that too"),
        ({"endpoint": "acme", "table": "t", "wait_for": "*"}, "has no option 'wait_for'"),
        (ENTRY | {"schedule": "0 6 * MON"}, "its schedule '0 6 . MON' cannot be used"),
        (ENTRY | {"retries": "{{ many }}"}, "retries"),
        (ENTRY | {"wait_for": "*", "slack_conn_id": "acme"}, "name that too"),
    ],
)
def test_a_mistake_in_an_entry_is_one_red_task_that_names_the_feed(entry, cause):
    with DAG("feeds") as dag, TaskGroup("outer", prefix_group_id=False):
        load_tasks({"good": ENTRY, "acme": entry | {"group": "Acme"}, "also_good": ENTRY})
    dag.validate()
    assert (dag.task_ids, own_schedules({"acme": entry})) == (["load_good", "load_acme", "load_also_good"], {})
    assert len(broken_feeds([dag])) == 1
    with pytest.raises(AirflowFailException, match=f"The feed 'acme' is not right: .*{cause}"):
        run(dag.get_task("load_acme"))


def test_a_wrong_entry_holds_up_only_the_models_that_read_it(project, monkeypatch):
    monkeypatch.setitem(os.environ, "AIRFLOW__CORE__DAGS_FOLDER", str(project.root / "dags"))
    declared = runpy.run_path(str(project.root / "dags/bookshop_feeds.py"))
    nightly, hourly = (
        {name: entry | {"typo": 1} for name, entry in declared[each].items()} for each in ("NIGHTLY", "HOURLY")
    )

    def loads_before_each_model(nightly, hourly):
        with DAG("daily"):
            models = marts_group("marts", after=load_tasks(nightly), feeds=nightly | hourly).tasks_map.values()
        return [{each for each in task.get_flat_relative_ids(upstream=True) if "load_" in each} for task in models]

    assert loads_before_each_model(nightly, hourly) == loads_before_each_model(declared["NIGHTLY"], declared["HOURLY"])


def test_a_feed_with_a_new_schedule_goes_on_and_a_wrong_one_fails_the_parse_alone(project, tmp_path, monkeypatch):
    feeds = {"usual": ENTRY, "weekly": ENTRY | {"schedule": "@weekly"}, "wrong": ENTRY | {"schedule": "0 6 * MON"}}
    monkeypatch.setitem(sys.modules, "bookshop_feeds", SimpleNamespace(NIGHTLY={}, HOURLY=feeds))
    for name in ("dags/bookshop_partner_files.py", ".astro/test_dag_integrity_default.py"):
        (tmp_path / name).parent.mkdir()
        shutil.copy(project.root / name, tmp_path / name)
    dags = BundleDagBag(tmp_path / "dags", bundle_path=tmp_path / "dags").dags
    assert {name: (dag.task_ids, dag.is_paused_upon_creation) for name, dag in dags.items()} == {
        "bookshop_partner_files": (["load_usual", "load_wrong"], None),
        "bookshop_feed_weekly": (["load_weekly"], False),
    }
    with pytest.raises(AssertionError, match="The feed 'wrong' is not right"):
        runpy.run_path(str(tmp_path / ".astro/test_dag_integrity_default.py"))["test_every_dag_imports"]()


def test_no_task_of_ours_has_a_colour_that_could_be_taken_for_a_state():
    operators = [each for each in vars(bookshop).values() if isinstance(each, type) and issubclass(each, BaseOperator)]
    assert {each.ui_color for each in operators} == {BaseOperator.ui_color}


def test_a_feed_gets_its_wait_and_an_asset_for_each_table():
    with DAG("feeds") as dag:
        load_tasks({"acme": ENTRY | {"wait_for": "day-*", "children": {"lines": "raw.lines"}, "retries": 4}})
    wait, load = dag.get_task("wait_for_acme"), dag.get_task("load_acme")
    assert (wait.key, wait.downstream_task_ids, load.retries) == ("acme/day-*", {"load_acme"}, 4)
    assert [asset.name for asset in load.outlets] == ["raw.acme", "raw.lines"]


def test_a_group_gathers_its_feeds_and_leaves_their_task_ids_alone():
    with DAG("feeds") as dag:
        grouped = ENTRY | {"group": "Acme & Sons"}
        load_tasks({"a": grouped, "b": grouped | {"wait_for": "*"}, "c": ENTRY, "d": ENTRY | {"wait_for": "*"}})
    assert {task.task_id: task.task_group.group_display_name for task in dag.tasks} == {
        "load_a": "Acme & Sons",
        "load_b": "Acme & Sons",
        "wait_for_b": "Acme & Sons",
        "load_c": "",
        "load_d": "d",
        "wait_for_d": "d",
    }


def test_a_feed_with_a_schedule_leaves_its_list_for_a_dag_of_its_own_or_of_its_group():
    weekly = ENTRY | {"schedule": "@weekly", "group": "Acme"}
    feeds = {"a": weekly, "b": weekly, "c": ENTRY | {"schedule": None}, "d": ENTRY}
    with DAG("feeds"):
        assert list(load_tasks(feeds)) == ["d"]
    assert own_schedules(feeds) == {
        "bookshop_feed_acme": ("@weekly", {"a": ENTRY, "b": ENTRY}),
        "bookshop_feed_c": (None, {"c": ENTRY}),
    }
    with DAG("bookshop_feed_acme") as dag:
        load_tasks(own_schedules(feeds, {"e": weekly | {"schedule": "@daily"}})["bookshop_feed_acme"][1])
    [fault] = broken_feeds([dag])
    assert fault.startswith("The feed 'e' is not right: bookshop_feed_acme has a feed of that name or of another")
