import pytest
from airflow.sdk import DAG

from bookshop_feed_tasks import load_tasks

ENTRY = {"prefix": "acme/", "table": "raw.acme"}


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (ENTRY | {"max_rejects": 1}, "has no option 'max_rejects'; did you mean 'max_rejected'"),
        (ENTRY | {"on_change": "replaced"}, "on_change= must be 'append' or 'replace'"),
        (ENTRY | {"endpoint": "acme"}, 'either an "endpoint"'),
        (ENTRY | {"table": "no_such.sql"}, "no_such.sql was not found"),
        ({"prefix": "acme/"}, "table"),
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
