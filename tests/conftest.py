"""Real PostgreSQL, behind PgBouncer in transaction mode, as a user who is no superuser."""

import gc
import json
import os
import shutil
import signal
import tempfile
import time
from contextlib import ExitStack
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from bookshop_local.project import Project

pytest.register_assert_rewrite("tests.support", "tests.nights")

PROJECT = Project.find()
# `astro dev pytest` runs in Astronomer's image, which has no services and none of the test tools.
IN_ASTRO_IMAGE = "ASTRONOMER_RUNTIME_VERSION" in os.environ
NEED_NEITHER = {"test_dags.py", "test_links.py", "test_macros.py"}

_home = tempfile.mkdtemp(prefix="bookshop-tests-")
if not IN_ASTRO_IMAGE:
    _environment = PROJECT.environment(personal=False)
    os.environ.clear()
    os.environ.update(_environment, AIRFLOW_HOME=_home, AIRFLOW__COSMOS__CACHE_DIR=f"{_home}/cosmos")
    os.environ["AIRFLOW__CORE__DAGS_FOLDER"] = str(PROJECT.root / "tests/scheduler/dags")
    os.environ["AIRFLOW__CORE__PLUGINS_FOLDER"] = str(PROJECT.root / "plugins")

    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
    settings.load_profile("seeded")


class NeedsLocalStack(pytest.Module):
    def collect(self):
        pytest.skip("Astronomer's image has no PostgreSQL and no stand-ins; run ./dev test")


def pytest_pycollect_makemodule(module_path, parent):
    if IN_ASTRO_IMAGE and module_path.name not in NEED_NEITHER:
        return NeedsLocalStack.from_parent(parent, path=module_path)
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The tests that share an Airflow run on one worker, in their order. Long ones go first, so all end together."""
    items.sort(key=lambda item: item.path.parent.name not in ("sample", "project", "faults", "local", "nights"))
    for item in items:
        if "airflow" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group(item.path.parent.name))


def pytest_collection_finish():
    # Otherwise each collection of garbage walks all of Airflow, which has been imported by now.
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_configure():
    # So that a terminated run still stops its PostgreSQL and its Airflow.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def pytest_unconfigure():
    shutil.rmtree(_home, ignore_errors=True)


@pytest.fixture(autouse=True)
def no_known_secrets():
    """Airflow masks each password that its process has seen, so one test's would be blanked in another's text."""
    from airflow.sdk._shared.secrets_masker import reset_secrets_masker

    reset_secrets_masker()


@pytest.fixture(scope="session")
def project():
    return PROJECT


@pytest.fixture(scope="session")
def stack():
    from bookshop_local.stack import throwaway

    # The shop's clock stands still, so that two runs see the same orders.
    with throwaway(PROJECT, now=datetime.now(UTC)) as running:
        running.postgres.stop_syncing()  # The tests kill the server, but never the machine.
        with running.postgres.as_superuser() as connection:
            # Thousands of tables come and go, and the catalogue slows every load unless it is vacuumed often.
            connection.execute("alter system set autovacuum_naptime = '30s'")
            connection.execute("select pg_reload_conf()")
        yield running


@pytest.fixture(scope="session")
def pooled_database(stack):
    from tests.support.pgbouncer import pgbouncer

    stack.postgres.ensure_database("pooled", stack.warehouse["user"], stack.warehouse["password"])
    with pgbouncer(stack.folder / "pgbouncer", stack.warehouse | {"dbname": "pooled"}) as parameters:
        yield parameters


@pytest.fixture
def db(pooled_database, tmp_path):
    """An empty warehouse."""
    from tests.support.database import Database

    database = Database(pooled_database, tmp_path)
    database.reset()
    return database


@pytest.fixture
def s3(stack):
    from tests.support.bucket import Folder

    yield (folder := Folder(stack))
    folder.empty()  # The stand-in reads all of its keys for each listing.


@pytest.fixture
def shop(monkeypatch):
    """A shop's API of the test's own, with retries that do not wait."""
    import tenacity

    from bookshop_ingest.sources.api import client
    from tests.support.shop import running_shop

    monkeypatch.setattr(client, "BACKOFF", tenacity.wait_fixed(0.002))
    with running_shop() as running:
        yield running


@pytest.fixture
def connect(monkeypatch):
    """Defines an Airflow connection."""

    def define(conn_id, **fields):
        monkeypatch.setenv(f"AIRFLOW_CONN_{conn_id.upper()}", json.dumps(fields))

    return define


@pytest.fixture
def connections(stack, db, connect):
    """The project's connections, with `db` as the warehouse."""
    for conn_id, fields in stack.settings["connections"].items():
        connect(conn_id, **fields)
    warehouse = stack.settings["connections"]["bookshop_warehouse_default"]
    connect("bookshop_warehouse_default", **warehouse | {"port": db.parameters["port"], "schema": "pooled"})


def partner(home, fields):
    """A server's connection, and `put`, which gives the server a file that has been still for an hour."""

    def put(name, content, age=3600):
        (path := home / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        os.utime(path, (time.time() - age,) * 2)
        return path

    return SimpleNamespace(fields=fields, put=put)


@pytest.fixture
def sftp(tmp_path, connect):
    """An SFTP server, as the connection `acme_sftp`."""
    from tests.support.sftp import sftp_server

    with sftp_server(tmp_path) as fields:
        connect("acme_sftp", **fields)
        yield partner(tmp_path / "home", fields)


@pytest.fixture
def start_ftp(tmp_path, connect):
    """Starts an FTP server, as the connection `acme_ftp`."""
    from tests.support.ftp import ftp_server

    def start(**settings):
        connect("acme_ftp", **(fields := started.enter_context(ftp_server(tmp_path, **settings))))
        return partner(tmp_path / "home", fields)

    with ExitStack() as started:
        yield start


@pytest.fixture(scope="session")
def gpg():
    from tests.support.pgp import gnupg

    with gnupg() as running:
        yield running
