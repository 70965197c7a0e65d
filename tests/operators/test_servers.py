"""SFTP against OpenSSH, and FTP against pyftpdlib."""

import asyncio
import os

import pytest
from airflow.sdk.exceptions import AirflowException, AirflowFailException, TaskDeferred

from bookshop import BookshopFileSensor, BookshopFilesToWarehouseOperator, BookshopStorageHook, BookshopWarehouseHook
from bookshop_ingest.common.errors import Outage
from bookshop_local.standin.web import serving
from tests.faults.proxy import Proxy
from tests.support.context import run


@pytest.fixture(autouse=True)
def table(db, connections):
    db.create("id integer primary key, name text")


@pytest.fixture(params=["sftp", "ftps", "ftps with no MLSD", "ftp"])
def server(request, connect, start_ftp):
    """As the connection `acme`."""
    kind = request.param
    running = request.getfixturevalue("sftp") if kind == "sftp" else start_ftp(tls=kind != "ftp", mlsd="no" not in kind)
    connect("acme", **running.fields | ({"extra": {"tls": False}} if kind == "ftp" else {}))
    return running


def load(conn_id="acme_sftp", **arguments):
    defaults = {"task_id": "load", "conn_id": conn_id, "prefix": "out/", "table": "t"}
    return run(BookshopFilesToWarehouseOperator(**defaults | arguments))


def test_each_file_loads_once_and_a_moved_one_keeps_its_age(db, server):
    old = server.put("out/a b.csv", "id,name\n1,old\n", age=7200)
    server.put("out/2026/née.csv", "id,name\n1,new\n")
    server.put("outside.csv", "id,name\n2,other\n")
    (old.parent / "empty").mkdir()
    assert [load("acme"), load("acme")] == [2, 0]
    server.put("out/archive/a b.csv", old.read_text(), age=100)
    old.unlink()
    assert (load("acme"), db.rows()) == (0, [(1, "new")])


def test_a_file_that_changed_in_the_last_minute_waits(db, server):
    for age, accepted in ((5, 0), (65, 1)):
        server.put("out/a.csv", "id\n1\n", age=age)
        assert load("acme") == accepted


def test_a_link_stands_for_its_file_and_a_dangling_one_for_none(db, server):
    folder = server.put("out/a.csv", "id\n1\n").parent
    (folder / "gone.csv").symlink_to("nowhere")
    (folder / "link.csv").symlink_to(server.put("elsewhere.csv", "id\n2\n"))
    assert (load("acme"), load("acme")) == (2, 0)


def test_a_name_in_a_code_page_loads_like_any_other(db, sftp):
    sftp.put("out/a.csv", "id\n1\n")
    sftp.put(os.fsdecode("out/Größe.csv".encode("latin-1")), "id\n2\n")
    assert (load(), load()) == (2, 0)
    assert db.one("select count(*) from bookshop_meta.loads where strpos(source, 'Gr\\xf6\\xdfe') > 0") == 1


def test_a_wait_ends_when_the_file_is_whole(server):
    sensor = BookshopFileSensor(task_id="wait", conn_id="acme", key="out/today/sales-*", poke_interval=0.05)
    with pytest.raises(TaskDeferred) as deferred:
        run(sensor)
    server.put("out/today/stock-1.csv", "id\n")
    server.put("out/today/sales-1.csv", "id\n", age=0)

    async def wait():
        event = asyncio.ensure_future(anext(deferred.value.trigger.run()))
        assert not (await asyncio.wait([event], timeout=0.5))[0]
        server.put("out/today/sales-1.csv", "id\n")
        return (await event).payload

    sensor.execute_complete({}, asyncio.run(wait()))
    run(sensor)


@pytest.mark.parametrize(
    ("settings", "change", "cause"),
    [
        ({}, {"extra": {}}, "is not trusted .* ca_cert"),
        ({}, {"host": "localhost"}, "is not trusted .*mismatch"),
        ({}, {"extra": {"ca_cert": "x"}}, "ca_cert is no certificate"),
        ({}, {"password": "wrong"}, "refused the login"),
        ({}, {"extra": {"tls": "false"}}, "whether the server demands TLS"),
        ({"tls": False}, {}, "offers no TLS.* tls to false"),
    ],
)
def test_the_certificate_and_the_login_of_an_ftp_server_are_checked(start_ftp, connect, settings, change, cause):
    connect("acme", **start_ftp(**settings).fields | change)
    for attempt in (lambda: load("acme"), lambda: run(BookshopFileSensor(task_id="wait", conn_id="acme", key="a"))):
        with pytest.raises(AirflowFailException, match=cause):
            attempt()


def test_an_ftp_file_that_changes_while_it_is_read_is_an_outage(start_ftp):
    ftp = start_ftp()
    ftp.put("out/a.csv", "id\n1\n" * 500_000)
    with BookshopStorageHook("acme_ftp").open("ftps://127.0.0.1/out/a.csv") as (store, key):
        file = store.file(key)
        next(file.fetch())  # A download that is broken off does not confuse the next one.
        assert sum(map(len, file.fetch())) == file.size
        ftp.put("out/a.csv", "id\n2\n")
        with pytest.raises(Outage, match="was replaced"):
            list(file.fetch())


def test_the_hooks_take_a_path_or_a_url(db, sftp):
    path = sftp.put("out/a.csv", "id\n1\n")
    [key] = BookshopStorageHook("acme_sftp").list_keys("out/a")
    hook = BookshopWarehouseHook()
    assert [
        hook.copy_into(each, table="t", storage_conn_id="acme_sftp") for each in (key, f"sftp://127.0.0.1{path}")
    ] == [1, 0]


def test_a_connection_that_drops_during_a_download_is_an_outage(db, sftp, connect):
    sftp.put("out/a.csv", "id,name\n" + "".join(f"{n},some name\n" for n in range(200_000)))
    with serving(proxy := Proxy(sftp.fields["port"])):
        connect("acme_sftp", **sftp.fields | {"port": proxy.port})
        proxy.arm(100_000, lambda: True)
        with pytest.raises(AirflowException, match="try again") as caught:
            load()
        assert not isinstance(caught.value, AirflowFailException)
        assert (db.rows(), db.rows("outcome", "bookshop_meta.loads")) == ([], [("failed",)])
        assert load() == 200_000


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("no host key", "not known; put it in .* host_key"),
        ("other host key", "another host key"),
        ("other user", "refused the login"),
    ],
)
def test_the_host_and_the_login_are_checked(sftp, connect, tmp_path, change, cause):
    extra = sftp.fields["extra"]
    changed = {
        "no host key": {"extra": extra | {"host_key": None}},
        "other host key": {"extra": extra | {"host_key": (tmp_path / "user.pub").read_text()}},
        "other user": {"extra": extra | {"private_key": (tmp_path / "host").read_text()}},
    }
    connect("acme_sftp", **sftp.fields | changed[change])
    with pytest.raises(AirflowFailException, match=cause):
        load()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"prefix": "nope/"}, "is not on the server"),
        ({"prefix": "s3://bucket/"}, "cannot read s3://"),
        ({"prefix": "sftp://example.com/out/", "conn_id": "bookshop_storage_default"}, "a connection of type sftp"),
    ],
)
def test_a_wrong_prefix_is_refused(sftp, arguments, cause):
    with pytest.raises(AirflowFailException, match=cause):
        load(**arguments)
