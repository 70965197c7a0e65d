"""Each way to end an export leaves no job running and starts no second one."""

import pytest

from bookshop_local.standin.collection import Collection

MODES = ["deferred", "worker"]


@pytest.fixture
def start(airflow, stack):
    """Starts an export that never gets ready by itself. Returns its run, and a view of its jobs."""
    api = stack.standins.api

    def started(name):
        api.exports.seconds = 3_600
        api.collections[name] = Collection("order_id")
        run = airflow.trigger(f"export_{name}")

        def jobs():
            return [job for job in api.exports.jobs.values() if job.endpoint == name]

        airflow.wait_until(lambda: jobs() and jobs()[0].polls, "the job's first poll", interval=0.1)
        return run, jobs

    return started


def statuses(jobs):
    return [job.status for job in jobs()]


def error_of(airflow, run):
    log = airflow.call("GET", f"{run}/taskInstances/export/logs/1")["content"]
    return next(error["exc_value"] for line in log for error in line.get("error_detail", ()))


def test_a_triggerer_restart_and_a_brief_outage_take_up_the_same_job(airflow, stack, start):
    run, jobs = start("ready_deferred")
    links = airflow.links(run, "export")
    assert links["Bookshop console"].endswith(f"/console/exports/{jobs()[0].id}")
    assert "pending" in airflow.http.get(links["Bookshop console"]).text
    assert links["View in warehouse"].endswith("name=raw.orders")

    airflow.stop("triggerer")
    api = stack.standins.api
    api.faults.is_down, requests = True, api.requests
    airflow.start("triggerer")
    airflow.wait_until(lambda: api.requests > requests + 2, "polls during the outage")
    api.faults.is_down, jobs()[0].ready_at = False, 0
    airflow.finish(run)
    assert statuses(jobs) == ["ready"]


def test_a_retry_takes_up_the_same_job(airflow, start):
    run, jobs = start("retried_worker")
    assert airflow.links(run, "export")["Bookshop console"].endswith(jobs()[0].id)
    airflow.task_process(run, "export").kill()
    airflow.wait_until(
        lambda: [task for task in airflow.tasks(run) if (task["try_number"], task["state"]) == (2, "running")], "try 2"
    )
    jobs()[0].ready_at = 0
    airflow.finish(run)
    assert statuses(jobs) == ["ready"]


@pytest.mark.parametrize("mode", MODES)
def test_a_clear_cancels_the_job_and_the_new_try_has_its_own(airflow, start, mode):
    run, jobs = start(f"cleared_{mode}")
    airflow.clear(run, "export")
    airflow.wait_until(lambda: statuses(jobs) == ["cancelled", "pending"], "the second job")
    jobs()[1].ready_at = 0
    airflow.finish(run)
    assert statuses(jobs) == ["cancelled", "ready"]


@pytest.mark.parametrize("mode", MODES)
def test_a_manual_failure_cancels_the_job(airflow, start, mode):
    run, jobs = start(f"marked_{mode}")
    airflow.mark(run, "export", "failed")
    airflow.wait_until(lambda: statuses(jobs) == ["cancelled"], "the cancellation")


@pytest.mark.parametrize(("name", "signal"), [("terminated_worker", "terminate"), ("killed_worker", "kill")])
def test_a_kill_on_the_last_try_cancels_the_job(airflow, start, name, signal):
    run, jobs = start(name)
    getattr(airflow.task_process(run, "export"), signal)()
    airflow.finish(run, "failed")
    airflow.wait_until(lambda: statuses(jobs) == ["cancelled"], "the cancellation")


def test_a_mark_between_tries_cancels_the_job(airflow, start):
    run, jobs = start("waiting_worker")
    airflow.task_process(run, "export").kill()
    airflow.await_state(run, "export", "up_for_retry")
    airflow.mark(run, "export", "success")
    airflow.wait_until(lambda: statuses(jobs) == ["cancelled"], "the cancellation")


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("limit", ["timeout", "execution_timeout"])
def test_a_timeout_cancels_the_job(airflow, start, mode, limit):
    run, jobs = start(f"{limit}_{mode}")
    airflow.finish(run, "failed")
    assert statuses(jobs) == ["cancelled"]
    assert limit != "timeout" or "not ready in time: queued behind other exports" in error_of(airflow, run)


@pytest.mark.parametrize("mode", MODES)
def test_a_failed_job_fails_the_task_with_the_apis_reason(airflow, start, mode):
    run, jobs = start(f"failed_{mode}")
    jobs()[0].reason, jobs()[0].ended_as = "disk full", "failed"
    airflow.finish(run, "failed")
    assert (statuses(jobs), error_of(airflow, run)) == (["failed"], f"Export {jobs()[0].id} ended as failed: disk full")
