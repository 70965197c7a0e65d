"""The audit trail's parts. tests/scheduler has the whole in a real Airflow."""

import inspect
import logging
import socket
import time
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from bookshop_ingest.common.errors import Outage
from bookshop_local.processes import wait_until
from bookshop_plugins.audit import connections as audit_connections
from bookshop_plugins.audit import handoff, listener, service, store, sweep
from bookshop_plugins.audit.connections import Connections
from bookshop_plugins.audit.events import event

HOOKS = {name: hook for name, hook in vars(listener).items() if name.startswith(("on_", "before_"))}


@pytest.fixture
def lineage(stack, db, connections, monkeypatch):
    monkeypatch.setattr(handoff, "_by_process", {})
    monkeypatch.setattr(handoff, "_LINGER_SECONDS", 0.01)
    monkeypatch.setattr(sweep, "find_outcomes", lambda since, thorough: [])
    catchers = stack.standins.catchers
    monkeypatch.setattr(catchers, "lineage", [])
    monkeypatch.setattr(catchers, "lineage_status", lambda event: 202)
    db.create("id integer")
    return catchers


def stored(db, *names):
    with db.connect(autocommit=True) as connection:
        store.add(connection, [event(name, (name,)) for name in names])


def states(db):
    return dict(db.run("select event ->> 'event', state from bookshop_meta.audit_events"))


def test_the_listener_has_every_hook_with_no_default_arguments():
    from airflow.listeners.listener import get_listener_manager

    assert set(HOOKS) == set(vars(get_listener_manager().hook))
    assert all(p.default is p.empty for hook in HOOKS.values() for p in inspect.signature(hook).parameters.values())


@pytest.mark.parametrize("name", HOOKS)
def test_a_hook_never_raises(lineage, name):
    assert HOOKS[name](*[None] * len(inspect.signature(HOOKS[name]).parameters)) is None


def test_a_warehouse_that_hangs_holds_up_an_exit_by_at_most_a_second(lineage, connect, monkeypatch):
    monkeypatch.setattr(handoff, "_RETRY_SECONDS", 10**6)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        connect("bookshop_warehouse_default", conn_type="postgres", host="127.0.0.1", port=silent.getsockname()[1])
        started = time.monotonic()
        listener.on_asset_alias_created(SimpleNamespace(name="alias"))
        listener.before_stopping(None)
        assert time.monotonic() - started < 1.5  # The connection's own timeout is ten.


def test_without_a_lineage_connection_nothing_is_stored_and_the_log_says_so_once(db, lineage, monkeypatch, caplog):
    monkeypatch.delenv("AIRFLOW_CONN_BOOKSHOP_LINEAGE_DEFAULT")
    monkeypatch.setattr(audit_connections, "FRESH_SECONDS", 0)
    listener.on_asset_alias_created(SimpleNamespace(name="alias"))
    listener.before_stopping(None)
    audit = service.AuditService()
    with caplog.at_level(logging.WARNING):
        audit.step(), audit.step()
    assert (states(db), caplog.text.count("There is no connection bookshop_lineage_default")) == ({}, 1)


def test_a_connection_that_goes_missing_for_a_while_costs_no_event(db, lineage, monkeypatch):
    monkeypatch.setattr(audit_connections, "FRESH_SECONDS", 0)
    monkeypatch.setattr(handoff, "_RETRY_SECONDS", 0.01)
    handoff.current().submit(event("before", None))
    wait_until(lambda: states(db), "the first event")
    with monkeypatch.context() as patch:
        patch.delenv("AIRFLOW_CONN_BOOKSHOP_LINEAGE_DEFAULT")
        time.sleep(0.1)
        handoff.current().submit(event("during", None))
        handoff.current().flush()
    assert wait_until(lambda: states(db).get("during"), "the second event", seconds=10) == "pending"


def test_an_import_error_is_an_event_when_it_changes_but_not_after_a_restart(monkeypatch):
    submitted = []
    monkeypatch.setattr(handoff, "current", lambda: SimpleNamespace(submit=submitted.append))
    for errors in ("AABAB", "A"):
        monkeypatch.setattr(listener, "_import_errors", {})
        for error in errors:
            listener.on_existing_dag_import_error(__file__, error)
    assert list({each["event_id"]: each["error"] for each in submitted}.values()) == list("ABAB")


def test_a_rejected_event_is_set_aside_and_a_failing_one_blocks_no_others(db, lineage):
    lineage.lineage_status = lambda event: {"invalid": 422, "upsetting": 500, "known": 409}.get(event["event"], 202)
    stored(db, "invalid", "upsetting", "known", "fine")
    service.AuditService().step()
    assert states(db) == {"invalid": "set_aside", "upsetting": "pending", "known": "delivered", "fine": "delivered"}


@pytest.mark.parametrize("status", [401, 404, 429, 503])
def test_a_fault_of_the_service_sets_no_event_aside(db, lineage, status):
    lineage.lineage_status = lambda event: status
    stored(db, *"abcde")
    with pytest.raises(Outage, match=str(status)):
        service.AuditService().step()
    assert set(states(db).values()) == {"pending"}


def test_only_one_service_relays_until_it_stops(db, lineage):
    first, second = service.AuditService(), service.AuditService()
    first.step()
    stored(db, "a")
    second.step()
    assert lineage.lineage == []
    first.stop(), second.step()
    assert len(lineage.lineage) == 1


def test_delivered_events_are_pruned_later_than_the_sweep_looks_back(db, lineage):
    stored(db, "old", "recent", "set_aside")
    db.run(
        "update bookshop_meta.audit_events "
        "set state = case event ->> 'event' when 'set_aside' then 'set_aside' else 'delivered' end,"
        " settled_at = now() - case event ->> 'event' when 'recent' then %s else %s + interval '1 day' end",
        [sweep.LOOKBACK * 2, store.KEPT],
    )
    service.AuditService().step()
    assert set(states(db)) == {"recent", "set_aside"}


def test_the_schedulers_report_of_a_retry_has_the_id_of_the_try_that_failed(monkeypatch):
    from airflow.models.taskinstance import TaskInstance
    from sqlalchemy.orm.attributes import set_committed_value

    submitted = []
    monkeypatch.setattr(handoff, "current", lambda: SimpleNamespace(submit=submitted.append))
    fields = {"dag_id": "d", "run_id": "r", "task_id": "t", "map_index": -1, "try_number": 1, "max_tries": 1}
    fields |= {"id": "first", "operator": "Op", "start_date": datetime.now(UTC), "end_date": datetime.now(UTC)}
    TaskInstance.registry.configure()
    row = TaskInstance.__mapper__.class_manager.new_instance()
    for name, value in fields.items():
        set_committed_value(row, name, value)
    row.id, row.state = "second", "up_for_retry"
    listener.on_task_instance_failed("running", row, "heartbeat timed out")
    swept = sweep._task_event(SimpleNamespace(**fields, try_id="first", state="failed"), is_past=True)
    assert submitted == [swept | {"error": "heartbeat timed out"}]


@pytest.mark.parametrize(
    ("fields", "url"),
    [
        ({"host": "lineage.example.com/events", "schema": "https"}, "https://lineage.example.com/events"),
        ({"host": "lineage.example.com", "port": 81, "schema": "HTTP"}, "http://lineage.example.com:81"),
        ({"host": "http://lineage.example.com", "schema": "https"}, "http://lineage.example.com"),
        ({"host": "lineage.example.com", "schema": "events"}, "https://lineage.example.com/events"),
    ],
)
def test_the_lineage_connections_schema_is_its_protocol(connections, connect, fields, url):
    connect("bookshop_lineage_default", conn_type="http", **fields)
    assert Connections().current().lineage.base_url == url
