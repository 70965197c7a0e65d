import pytest
from airflow.sdk import DAG

from bookshop_feed_tasks import load_tasks, own_schedules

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
    ],
)
def test_a_mistake_in_an_entry_stops_the_import_and_names_the_feed(entry, cause):
    with DAG("feeds"), pytest.raises(ValueError, match=f"The feed 'acme' is not right: .*{cause}"):
        load_tasks({"good": ENTRY, "acme": entry})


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
    with pytest.raises(ValueError, match=r"The feed 'e' is not right: .* another schedule"):
        own_schedules(feeds, {"e": weekly | {"schedule": "@daily"}})
