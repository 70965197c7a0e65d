"""Which red tasks the overview shows, for DAGs in the form in which Airflow stores them."""

from datetime import UTC, datetime, timedelta

import pytest
from airflow.sdk import DAG, Asset, BaseOperator
from airflow.serialization.serialized_objects import DagSerialization
from hypothesis import given, settings
from hypothesis import strategies as st

from bookshop import BookshopApiToWarehouseOperator
from bookshop_ingest.inspection import FeedStatus
from bookshop_plugins.page.declared_loads import DeclaredLoad, TaskKey, Work, summarise
from bookshop_plugins.page.feed_rows import RunInLedger, State, feed_rows
from bookshop_plugins.page.red_tasks import RedTask, Success, TaskOutcomes

LOAD = TaskKey("dag", "load")


def at(hour):
    return datetime(2026, 1, 1, tzinfo=UTC) + timedelta(hours=hour)


def red(hour, index=-1, conf=None, *, is_blocked=False):
    return RedTask("dag", f"run{hour}", "load", index, 1, None, is_blocked, at(hour), at(hour), conf or {})


def status(feed_id=1, index=-1, **fields):
    """A feed that the ledger takes to be healthy."""
    task = {"dag_id": "dag", "task_id": "load", "map_index": index}
    usual = {"feed_id": feed_id, "table": "public.t", "outcome": "success", "load_id": 1, "last_task": task}
    return FeedStatus(**dict.fromkeys(FeedStatus.__annotations__) | usual | fields)


def stored(dag):
    return summarise(DagSerialization.from_dict(DagSerialization.to_dict(dag)))


@pytest.mark.parametrize(
    ("since", "work"),
    [
        (None, Work.ALWAYS_THE_SAME),
        ("{{ var.value.since }}", Work.ALWAYS_THE_SAME),
        ("{{ params.since }}", Work.BY_PARAMETERS),
        ("{{ dag_run.run_after | ds }}", Work.EACH_RUN_ITS_OWN),
    ],
)
def test_a_loads_templates_tell_which_runs_do_the_same_work(since, work):
    with DAG("dag") as dag:
        BookshopApiToWarehouseOperator(task_id="load", endpoint="orders", table="raw.t", since=since)
    [load] = stored(dag).loads
    assert (load.key, load.table, load.work) == (LOAD, "raw.t", work)


def test_what_comes_after_a_task_that_reads_an_asset_reads_it_too():
    with DAG("dag") as dag:
        BaseOperator(task_id="staging", inlets=[Asset("raw.t")]) >> BaseOperator(task_id="mart")
        BaseOperator(task_id="other")
    assert stored(dag).readers == {"raw.t": {TaskKey("dag", "staging"), TaskKey("dag", "mart")}}


@pytest.mark.parametrize(
    ("work", "conf", "stays_red"),
    [
        (Work.ALWAYS_THE_SAME, {"region": "us"}, False),
        (Work.BY_PARAMETERS, {"region": "us"}, True),
        (Work.BY_PARAMETERS, {"region": "eu"}, False),
        (Work.EACH_RUN_ITS_OWN, {}, True),
    ],
)
def test_a_success_makes_up_only_for_a_failure_at_the_same_work(work, conf, stays_red):
    outcomes = TaskOutcomes([red(1)], [Success(LOAD, -1, conf, at(2), at(2))])
    assert bool(outcomes.still_red(LOAD, work, {"region": "eu"})) == stays_red


def test_a_feed_whose_task_has_moved_to_a_paused_dag_is_flagged_and_not_retired():
    load = DeclaredLoad(TaskKey("own", "load"), table="t", is_paused=True, is_scheduled=True)
    [row] = feed_rows([load], TaskOutcomes([], []), [status(is_retired=True)], {})
    assert (row.state, row.needs_attention, row.status.feed_id) == (State.PAUSED, True, 1)


def test_a_retired_feed_stays_retired_though_its_task_now_fails_at_another():
    rows = feed_rows([DeclaredLoad(LOAD, table="t")], TaskOutcomes([red(1)], []), [status(is_retired=True)], {})
    assert [row.state for row in rows] == [State.FAILING, State.RETIRED]


@settings(max_examples=200)
@given(
    states=st.lists(st.sampled_from(["success", "killed", "failed", "blocked", "unheard"]), min_size=1, max_size=4),
    feeds=st.sampled_from(["none", "one", "one each", "the first"]),
    obstacle=st.sampled_from([{}, {"is_paused": True}, {"is_broken": True}, {"lacks_pool": True}, {"fault": "No"}]),
)
def test_no_mapped_instance_that_is_red_or_cannot_run_is_healthy_or_missing(states, feeds, obstacle):
    feed_ids = {index: index + 1 if feeds in ("one each", "the first") else 1 for index in range(len(states))}
    statuses = {
        "none": [],
        "one": [status(index=len(states) - 1)],
        "one each": [status(feed_id, index) for index, feed_id in feed_ids.items()],
        "the first": [status(index=0)],
    }[feeds]
    reds = [red(1, index, is_blocked=state == "blocked") for index, state in enumerate(states) if state != "success"]
    runs = {
        each: [RunInLedger(9, feed_ids[each.map_index], "No" if states[each.map_index] == "failed" else None)]
        for each in reds
        if states[each.map_index] in ("killed", "failed")
    }
    # The other instances of the same run end later, and must not make up for a red one.
    successes = [Success(LOAD, index, {}, at(2), at(1)) for index, state in enumerate(states) if state == "success"]

    rows = feed_rows(
        [DeclaredLoad(LOAD, work=Work.BY_PARAMETERS, **obstacle)], TaskOutcomes(reds, successes), statuses, runs
    )
    assert rows
    assert {alarm.task for row in rows if row.needs_attention for alarm in row.alarms if alarm.task} == set(reds)
    healthy = {row.status.feed_id for row in rows if row.state is State.HEALTHY}
    assert not healthy & {feed_ids[each.map_index] for each in reds}
    assert not (obstacle and healthy)
    if feeds == "one each" and not obstacle:
        assert healthy == {feed_ids[each.map_index] for each in successes}
