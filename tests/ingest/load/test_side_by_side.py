"""Small jobs on several connections."""

import threading

import pytest

from bookshop_ingest.common.errors import Outage
from bookshop_ingest.postgres.database import Warehouse
from bookshop_ingest.postgres.side_by_side import MOST_CONNECTIONS, side_by_side


def test_each_job_is_done_once_and_several_are_under_way_together(db):
    warehouse, together, done = Warehouse(db.parameters), threading.Barrier(MOST_CONNECTIONS, timeout=60), []

    def job(number):
        together.wait()
        with warehouse.connect() as connection:
            done.append((number, id(connection)))

    with warehouse.connect():
        side_by_side(warehouse, job, range(5 * MOST_CONNECTIONS))
    assert sorted(number for number, _ in done) == list(range(5 * MOST_CONNECTIONS))
    assert len({connection for _, connection in done}) == MOST_CONNECTIONS


def test_one_connection_does_all_if_the_warehouse_gives_no_other(db):
    logins, done = iter([{}]), []
    warehouse = Warehouse(db.parameters, lambda: next(logins, {"dbname": "no_such_database"}))
    with warehouse.connect():
        side_by_side(warehouse, done.append, range(20))
    assert done == list(range(20))


def test_an_error_on_another_thread_is_raised(db):
    has_failed = threading.Event()

    def job(number):
        if threading.current_thread() is threading.main_thread():
            has_failed.wait(60)
        else:
            has_failed.set()
            raise Outage("The warehouse is down")

    with pytest.raises(Outage, match="is down"):
        side_by_side(Warehouse(db.parameters), job, range(20))


def test_a_timeout_stops_the_statements_of_the_other_threads(db):
    warehouse = Warehouse(db.parameters)

    def job(number):
        if threading.current_thread() is not threading.main_thread():
            with warehouse.connect() as connection:
                connection.execute("select pg_sleep(3600)")
        while not db.one("select count(*) from pg_stat_activity where wait_event = 'PgSleep'"):
            pass
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        side_by_side(warehouse, job, range(8))
    assert warehouse.cancelled.is_set()
