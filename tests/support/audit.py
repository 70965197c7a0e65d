from tests.support.airflow import run_id

IN_AIRFLOW = """
select task_id, region_index, try_number, 'task_' || state from task_instance
where run_id = %(run)s and state in ('success', 'failed', 'skipped', 'upstream_failed')
union all
select '', -1, 0, 'dag_' || state from dag_run where run_id = %(run)s
"""


def received(catchers, run):
    """The run's events, each once."""
    return list({event["event_id"]: event for event in catchers.lineage if event.get("run_id") == run_id(run)}.values())


def outcomes_received(catchers, run):
    events = [event for event in received(catchers, run) if not event["event"].endswith(("running", "updated"))]
    return sorted((e.get("task_id", ""), e.get("map_index", -1), e.get("try_number", 0), e["event"]) for e in events)


def assert_events_match_airflow(airflow, catchers, run):
    expected = sorted(airflow.query(IN_AIRFLOW, {"run": run_id(run)}))
    airflow.wait_until(lambda: set(outcomes_received(catchers, run)) >= set(expected), "the audit events", seconds=120)
    assert outcomes_received(catchers, run) == expected
