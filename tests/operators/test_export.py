import asyncio
import json
import time
from functools import partial
from unittest.mock import Mock

import pytest
from airflow.sdk.exceptions import AirflowException, AirflowFailException, TaskDeferralTimeout, TaskDeferred
from airflow.triggers.base import TriggerEvent

from bookshop import BookshopApiHook, BookshopExportToWarehouseOperator, BookshopExportTrigger
from bookshop_local.standin.api import TOKEN, Faults
from bookshop_local.standin.web import Response
from tests.support.context import run, task_context
from tests.support.shop import ITEMS, item


@pytest.fixture
def exports(db, api):
    db.create(ITEMS)
    api.stock(map(item, range(5)))
    api.api.exports.seconds = 0.2
    return api.api.exports


def export(**arguments):
    return BookshopExportToWarehouseOperator(
        task_id="export", endpoint="items", table="t", poll_interval=0.02, **arguments
    )


def deferral(context, **arguments):
    with pytest.raises(TaskDeferred) as caught:
        run(export(deferrable=True, **arguments), context)
    return caught.value


async def first_event(trigger) -> TriggerEvent:
    return await anext(BookshopExportTrigger(**json.loads(json.dumps(trigger.serialize()[1]))).run())


def run_deferred(context):
    deferred = deferral(context)
    event = asyncio.run(first_event(deferred.trigger))
    return export(deferrable=True).execute_complete(context, event.payload, **deferred.kwargs)


@pytest.mark.parametrize("way", [lambda context: run(export(), context), run_deferred], ids=["worker", "deferred"])
def test_both_ways_load_the_table_through_a_failing_api_and_keep_a_watermark(db, api, exports, way):
    api.api.faults = Faults(share=0.3, stall=0)
    assert [way(task_context()) for _ in range(2)] == [5, 2]
    assert (db.rows("id"), len(exports.jobs)) == ([(n,) for n in range(5)], 2)


def test_an_empty_export_loads_nothing(api, exports):
    api.stock([])
    assert run(export()) == 0


def test_the_trigger_serializes_no_secret_and_never_blocks_the_loop(api, exports):
    deferred = deferral(task_context())
    assert TOKEN not in repr((deferred.trigger.serialize(), deferred.kwargs))
    api.api.faults.latency = 0.5

    async def ticks_while_polling():
        polling, ticks = asyncio.ensure_future(first_event(deferred.trigger)), 0
        while not polling.done():
            ticks += 1
            await asyncio.sleep(0.01)
        return ticks

    assert asyncio.run(ticks_while_polling()) > 5


def test_many_triggers_read_their_connection_once_and_take_turns(api, exports, monkeypatch):
    jobs = [BookshopApiHook().start_export("items") for _ in range(30)]
    for job in jobs:
        exports.jobs[job].ended_as, exports.jobs[job].reason = "failed", f"{job} broke"
    reads, in_flight, crowds = Mock(wraps=BookshopApiHook.aget_connection), [], []
    monkeypatch.setattr(BookshopApiHook, "aget_connection", reads)

    def slowly(request):
        in_flight.append(request)
        crowds.append(len(in_flight))
        time.sleep(0.02)
        in_flight.pop()
        return api.api.respond(request)

    async def all_events():
        triggers = [BookshopExportTrigger("bookshop_api_default", job, api={"max_concurrency": 2}) for job in jobs]
        return await asyncio.gather(*map(first_event, triggers))

    api.respond = slowly
    assert [event.payload["reason"] for event in asyncio.run(all_events())] == [f"{job} broke" for job in jobs]
    assert reads.call_count == 1
    assert max(crowds) == 2


def test_a_wait_in_the_triggerer_follows_a_new_token(api, exports, connect, monkeypatch):
    job, hook = BookshopApiHook().start_export("items"), BookshopApiHook()

    async def poll_across_a_renewal():
        await hook.async_export_status(job)
        monkeypatch.setattr("bookshop_local.standin.api.TOKEN", "renewed")
        connect("bookshop_api_default", conn_type="bookshop", host=api.url, password="renewed")
        return await hook.async_export_status(job)

    assert asyncio.run(poll_across_a_renewal()) in ("pending", "ready")


def test_polls_go_on_when_the_connection_cannot_be_read_again_or_another_job_is_unwell(api, exports, monkeypatch):
    hook = BookshopApiHook()
    good, bad = hook.start_export("items"), hook.start_export("items")
    unwell = Response(status=503, headers={"Retry-After": "120"})
    api.respond = lambda request: unwell if request.path.endswith(bad) else api.api.respond(request)
    exports.jobs[good].ready_at = 0

    async def poll():
        with pytest.raises(AirflowException, match="503"):
            await hook.async_export_status(bad)
        monkeypatch.setattr("bookshop_ingest.sources.api.export_watcher._SETTINGS_KEPT_SECONDS", -1)
        monkeypatch.setattr(BookshopApiHook, "aget_connection", Mock(side_effect=AirflowException("Not found")))
        return await hook.async_export_status(good)

    assert asyncio.run(poll()) == "ready"


def test_a_cancel_waits_as_long_as_the_api_asks(api, exports):
    exports.seconds = 60
    job, opens_at = BookshopApiHook().start_export("items"), time.monotonic() + 0.8
    busy = Response(status=429, headers={"Retry-After": "1"})
    api.respond = lambda request: busy if time.monotonic() < opens_at else api.api.respond(request)
    asyncio.run(BookshopExportTrigger("bookshop_api_default", job).on_kill())
    assert exports.jobs[job].status == "cancelled"
    assert sum(request.method == "DELETE" for request in api.requests) <= 2


@pytest.mark.parametrize("way", ["worker", "deferred"])
def test_polls_pause_as_the_api_asks_but_not_past_the_deadline(api, exports, way):
    def limit_polls(request):
        is_poll = request.method == "GET"
        return Response(status=429, headers={"Retry-After": "280"}) if is_poll else api.api.respond(request)

    exports.seconds, api.respond, context = 60, limit_polls, task_context()
    if way == "deferred":
        deferred = deferral(context, export_timeout=0.5)
        event = asyncio.run(first_event(deferred.trigger))
        finish = partial(export().execute_complete, context, event.payload, **deferred.kwargs)
    else:
        finish = partial(run, export(export_timeout=0.5), context)
    with pytest.raises(AirflowException, match="not ready in time"):
        finish()
    assert sum(request.method == "GET" for request in api.requests) <= 2
    assert exports.jobs["job-1"].status == "cancelled"


def test_a_try_that_is_denied_keeps_the_key_of_a_job_whose_id_was_never_learnt(api, exports):
    context = task_context()
    for respond in (lambda request: api.api.respond(request) and Response(status=503), lambda _: Response(status=401)):
        api.respond = respond
        with pytest.raises(AirflowException, match=r"503|401"):
            run(export(), context)
    api.respond = api.api.respond
    assert (run(export(), context), len(exports.jobs)) == (5, 1)


@pytest.mark.parametrize("argument", [{"lookback": None}, {"lookback": "1h"}, {"export_timeout": -1}])
def test_a_duration_that_is_none_is_refused_by_name(exports, argument):
    with pytest.raises(AirflowFailException, match=f"{next(iter(argument))}= must be a timedelta"):
        run(export(**argument))
    assert not exports.jobs


def test_a_try_that_dies_before_it_learns_the_jobs_id_starts_no_second_job(api, exports):
    context = task_context()
    api.respond = lambda request: api.api.respond(request) and Response(status=503)
    with pytest.raises(AirflowException, match="503"):
        run(export(), context)
    api.respond = api.api.respond
    assert (run(export(), context), len(exports.jobs)) == (5, 1)


def test_a_clear_cancels_a_job_whose_id_was_never_learnt(api, exports):
    exports.seconds, context = 60, task_context()
    api.respond = lambda request: api.api.respond(request) and Response(status=503)
    with pytest.raises(AirflowException, match="503"):
        run(export(), context)
    api.respond, context["ti"].max_tries = api.api.respond, 1
    deferral(context)
    assert [job.status for job in exports.jobs.values()] == ["cancelled", "pending"]


def test_a_retry_after_a_failed_job_starts_a_new_one(exports):
    context = task_context()
    deferral(context)
    exports.jobs["job-1"].ended_as = "failed"
    assert (run(export(), context), len(exports.jobs)) == (5, 2)


@pytest.mark.parametrize("way", [lambda context: run(export(), context), run_deferred], ids=["worker", "deferred"])
def test_a_failed_job_is_in_the_ledger_with_the_apis_reason(db, api, exports, way):
    def fail_each_job(request):
        for job in exports.jobs.values():
            job.ended_as, job.reason = "failed", "out of disk"
        return api.api.respond(request)

    api.respond = fail_each_job
    with pytest.raises(AirflowException, match="out of disk"):
        way(task_context())
    assert db.rows("outcome, error", "bookshop_meta.loads") == [("failed", "Export job-1 ended as failed: out of disk")]


def test_a_deferral_that_times_out_cancels_the_job(exports):
    exports.seconds, context = 60, task_context()
    assert deferral(context, export_timeout=30).timeout.total_seconds() > 30
    with pytest.raises(TaskDeferralTimeout):
        export().resume_execution("__fail__", {"error": "Trigger timeout"}, context)
    assert exports.jobs["job-1"].status == "cancelled"


def test_a_token_that_stops_working_fails_a_deferred_task_at_once(api, exports, connect):
    deferred = deferral(context := task_context())
    connect("bookshop_api_default", conn_type="bookshop", host=api.url, password="revoked")
    event = asyncio.run(first_event(deferred.trigger))
    with pytest.raises(AirflowFailException, match="401"):
        export().execute_complete(context, event.payload, **deferred.kwargs)


def test_the_hook_speaks_the_export_protocol(exports):
    hook = BookshopApiHook()
    job, doomed = hook.start_export("items", since="2026-01-01T04:00:00"), hook.start_export("items")
    exports.jobs[doomed].ready_at = time.time() + 60
    assert asyncio.run(hook.async_export_status(doomed)) == "pending"
    hook.cancel_export(doomed), hook.cancel_export("unknown")
    hook.wait_for_export(job, poll_interval=0.02)
    assert [asyncio.run(hook.async_export_status(each)) for each in (job, doomed)] == ["ready", "cancelled"]
    assert hook.fetch_export(job) == [{"id": 4, "value": 0, "updated_at": "2026-01-01T04:00:00Z"}]
