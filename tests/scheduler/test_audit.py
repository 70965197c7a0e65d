"""Every outcome of a DAG that knows nothing of Bookshop reaches the lineage service."""

import threading
from collections import Counter

from bookshop_local.ports import free_port
from tests.support.airflow import run_id
from tests.support.audit import assert_events_match_airflow, received


def every_outcome(airflow):
    run = airflow.trigger("every_outcome")
    airflow.await_state(run, "marked", "running")
    airflow.mark(run, "marked", "failed")
    return airflow.finish(run, "failed")


def test_every_kind_of_outcome_arrives_once_with_its_details(airflow, catchers):
    run = every_outcome(airflow)
    assert_events_match_airflow(airflow, catchers, run)
    events = {(e["event"], e.get("task_id"), e.get("try_number")): e for e in received(catchers, run)}
    assert {name for name, _, _ in events} == {
        *("task_running", "task_success", "task_failed", "task_skipped", "task_upstream_failed"),
        *("dag_running", "dag_failed", "asset_updated"),
    }
    failed = events["task_failed", "fails", 1]
    assert (failed["error"], failed["will_retry"], failed["operator"]) == (
        "ValueError: no luck with ***",
        False,
        "_PythonDecoratedOperator",
    )
    assert failed["duration"] >= 0
    assert [events["task_failed", *each]["will_retry"] for each in (("retries", 1), ("killed", 1), ("killed", 2))] == [
        True,
        True,
        False,
    ]
    assert {"asset_created", "asset_changed", "asset_alias_created"} <= {event["event"] for event in catchers.lineage}


def test_an_outcome_after_a_clear_is_a_new_event(airflow, catchers):
    run = airflow.finish(airflow.trigger("one_task"))
    airflow.clear(run, "succeeds")
    twice = {"task_running": 2, "task_success": 2, "dag_running": 2, "dag_success": 2, "asset_updated": 2}
    airflow.wait_until(
        lambda: Counter(event["event"] for event in received(catchers, run)) == twice, "the second round"
    )


def test_an_import_error_is_one_event(airflow, stack, catchers):
    (broken := stack.folder / "scratch/broken.py").write_text("# An airflow DAG.\nimport no_such_module\n")
    [event] = airflow.wait_until(lambda: [e for e in catchers.lineage if e.get("file") == str(broken)], "the event")
    broken.unlink()
    assert (event["event"], event["error"]) == (
        "dag_import_error",
        "ModuleNotFoundError: No module named 'no_such_module'",
    )


def test_nothing_is_lost_while_the_warehouse_is_down(airflow, catchers):
    with airflow.warehouse_down():
        run = every_outcome(airflow)
    assert_events_match_airflow(airflow, catchers, run)


def test_a_second_api_server_takes_over_what_a_hanging_service_held_up_and_two_deliver_once(airflow, catchers):
    is_back = threading.Event()
    catchers.lineage_status = lambda event: 202 if is_back.is_set() else is_back.wait(90) and 503
    airflow.launch("second", ["api-server"], AIRFLOW__API__PORT=str(free_port()))
    held_up = every_outcome(airflow)
    airflow.wait_until(lambda: "startup complete" in (airflow.home / "second.log").read_text(), "the second server")
    airflow.stop("api-server")
    assert received(catchers, held_up) == []
    is_back.set()
    airflow.wait_until(lambda: received(catchers, held_up), "the second server's first delivery")
    airflow.start("api-server")
    assert_events_match_airflow(airflow, catchers, held_up)

    run = every_outcome(airflow)
    assert_events_match_airflow(airflow, catchers, run)
    deliveries = [event for event in catchers.lineage if event.get("run_id") == run_id(run)]
    assert len(deliveries) == len(received(catchers, run))
    airflow.stop("second")


def test_a_failure_in_the_middle_sends_one_message_and_one_mail(airflow, catchers):
    run = airflow.finish(airflow.trigger("middle_fails"), "failed")
    [mail] = airflow.wait_until(
        lambda: [each for each in catchers.mail if "middle_fails" in each["Subject"]], "the mail"
    )
    assert_events_match_airflow(airflow, catchers, run)  # Time enough for a second alert to come.
    [message] = [each for each in catchers.slack if "middle_fails" in each["text"]]
    assert (message["channel"], mail["To"]) == ("#data-alerts", "data-alerts@example.com")
    assert len([each for each in catchers.mail if "middle_fails" in each["Subject"]]) == 1
    assert run_id(run) in mail.get_body().get_content()
    assert message["text"].splitlines()[1:3] == [
        "*Failed first:* `middle`: `RuntimeError: &lt;!channel&gt; &amp; co`",
        "*Blocked:* 1 task",
    ]
    assert f"<{airflow.url}/dags/middle_fails/runs/{run.rpartition('/')[2]}/tasks/middle|Log>" in message["text"]
