"""Against OpenSSH."""

import pytest
from airflow.sdk.exceptions import AirflowException, AirflowFailException

from bookshop import BookshopFilesToWarehouseOperator, BookshopStorageHook, BookshopWarehouseHook
from bookshop_local.standin.web import serving
from tests.faults.proxy import Proxy
from tests.support.context import run


@pytest.fixture(autouse=True)
def table(db, connections):
    db.create("id integer primary key, name text")


def load(**arguments):
    defaults = {"task_id": "load", "conn_id": "acme_sftp", "prefix": "out/", "table": "t"}
    return run(BookshopFilesToWarehouseOperator(**defaults | arguments))


def test_each_file_loads_once_and_a_moved_one_keeps_its_age(db, sftp):
    old = sftp.put("out/a b.csv", "id,name\n1,old\n", age=7200)
    sftp.put("out/2026/new.csv", "id,name\n1,new\n")
    sftp.put("outside.csv", "id,name\n2,other\n")
    assert [load(), load()] == [2, 0]
    sftp.put("out/archive/a b.csv", old.read_text(), age=100)
    old.unlink()
    assert (load(), db.rows()) == (0, [(1, "new")])


def test_a_file_that_changed_in_the_last_minute_waits(db, sftp):
    for age, accepted in ((5, 0), (65, 1)):
        sftp.put("out/a.csv", "id\n1\n", age=age)
        assert load() == accepted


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
