import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest
from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.sdk import BaseHook
from airflow.sdk.exceptions import AirflowFailException

import bookshop
from bookshop import BookshopFilesToWarehouseOperator, BookshopWarehouseHook, HasRowsOperator
from bookshop_marts import graph
from bookshop_marts.profile import warehouse_profile
from bookshop_plugins import macros
from tests.support.context import run


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.splitlines()[
        -1
    ]


@pytest.mark.parametrize(
    "hook", [bookshop.BookshopApiHook, bookshop.BookshopStorageHook, bookshop.BookshopWarehouseHook]
)
def test_each_connection_type_finds_its_hook(connect, hook):
    connect("mine", conn_type=hook.conn_type)
    found = BaseHook.get_connection("mine").get_hook()
    assert (type(found), found.conn_id) == (hook, "mine")


def test_an_api_connection_can_be_a_uri(monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_MINE", "bookshop://:TOKEN@api.example.com/?api_version=v3&timeout=5")
    hook = bookshop.BookshopApiHook("mine")
    client = hook.get_conn()
    assert (client.base_url, client.timeout.read) == ("https://api.example.com", 5)
    assert (client.headers["Authorization"], client.headers["X-Api-Version"]) == ("Bearer TOKEN", "v3")
    assert hook.get_conn() is client


def test_a_warehouse_connection_can_be_a_uri_with_extras_for_other_tools(db, monkeypatch):
    uri = "bookshop-warehouse://{user}:{password}@{host}:{port}/{dbname}?sslmode=disable&owner=me".format(
        **db.parameters
    )
    monkeypatch.setenv("AIRFLOW_CONN_MINE", uri)
    with bookshop.BookshopWarehouseHook("mine").warehouse.connect() as connection:
        assert connection.execute("select current_database()").fetchone() == ("pooled",)


def test_a_connection_can_come_from_a_secrets_backend(tmp_path, monkeypatch):
    (secrets := tmp_path / "secrets.json").write_text(
        json.dumps({"mine": {"conn_type": "bookshop", "host": "vault.example.com"}})
    )
    monkeypatch.setenv("AIRFLOW__SECRETS__BACKEND", "airflow.secrets.local_filesystem.LocalFilesystemBackend")
    monkeypatch.setenv("AIRFLOW__SECRETS__BACKEND_KWARGS", json.dumps({"connections_file_path": str(secrets)}))
    assert (
        python("import bookshop; print(bookshop.BookshopApiHook('mine').api.base_url)") == "https://vault.example.com"
    )


def test_the_stock_types_work_too(stack, db, s3, connections, connect):
    settings = stack.settings["connections"]
    connect("aws", **settings["bookshop_storage_default"] | {"conn_type": "aws"})
    connect("pg", **settings["bookshop_warehouse_default"] | {"conn_type": "postgres", "schema": "pooled"})
    db.create("id integer")
    assert (
        bookshop.BookshopWarehouseHook("pg").copy_into(s3.put("a.csv", "id\n1\n"), table="t", storage_conn_id="aws")
        == 1
    )


def test_sql_operators_work_on_the_warehouse_type(connections):
    assert run(SQLExecuteQueryOperator(task_id="sql", conn_id="bookshop_warehouse_default", sql="select 1")) == [(1,)]


def test_both_import_paths_give_the_same_classes_and_import_nothing_heavy(project, monkeypatch):
    monkeypatch.chdir(project.root)
    code = """
import sys
from include.bookshop import HasRowsOperator
import bookshop, bookshop_plugin
print(HasRowsOperator is bookshop.HasRowsOperator, HasRowsOperator.__module__,
      {"pyarrow", "numpy", "boto3", "fastapi", "holidays", "bookshop_local"} & set(sys.modules))
"""
    assert python(code) == "True bookshop set()"


@pytest.mark.parametrize("wrong", [{"password": "wrong"}, {"password": None}, {"login": "nobody"}, {"schema": "none"}])
@pytest.mark.parametrize("is_pooled", [False, True])
def test_a_login_that_the_warehouse_refuses_is_not_retried(stack, db, connections, connect, wrong, is_pooled):
    pooled = {"port": db.parameters["port"], "schema": "pooled"} if is_pooled else {}
    connect(
        "bookshop_warehouse_default", **stack.settings["connections"]["bookshop_warehouse_default"] | pooled | wrong
    )
    for task in (
        BookshopFilesToWarehouseOperator(task_id="t", prefix="x", table="t"),
        HasRowsOperator(task_id="t", table="t"),
    ):
        with pytest.raises(AirflowFailException, match="refused the login"):
            run(task)


def test_the_sensors_bucket_is_that_of_the_loads(connect):
    connect("spaced", conn_type="bookshop_storage", extra={"bucket": " partners "})
    connect("blank", conn_type="bookshop_storage", extra={"bucket": None})
    assert macros.bucket("spaced") == "partners"
    with pytest.raises(AirflowFailException, match="names no bucket"):
        macros.bucket("blank")


def test_with_iam_each_connection_and_dbt_get_a_fresh_token(stack, connections, connect, monkeypatch, tmp_path):
    """The tokens are Amazon's own. PostgreSQL stands in for RDS, and takes only the latest."""
    stack.postgres.ensure_database("iam", "iam", "unused")
    connect("aws_default", conn_type="aws", login="key", password="secret", extra={"region_name": "eu-west-2"})
    own = {"login": "iam", "password": None, "schema": "iam", "extra": {"iam": True, "options": "-c work_mem=5MB"}}
    connect("bookshop_warehouse_default", **stack.settings["connections"]["bookshop_warehouse_default"] | own)
    sign, tokens = BookshopWarehouseHook.get_iam_token, []

    def issue(hook, connection):
        user, token, port = sign(hook, connection)
        tokens.append(f"{token}&{len(tokens)}")
        with stack.postgres.as_superuser() as superuser:
            superuser.execute(f"alter user iam password '{tokens[-1]}'")
        return user, tokens[-1], port

    monkeypatch.setattr(BookshopWarehouseHook, "get_iam_token", issue)
    warehouse = BookshopWarehouseHook().warehouse
    for _ in range(2):
        with warehouse.connect() as connection:
            assert connection.info.password == tokens[-1]
    with warehouse_profile().ensure_profile() as (path, environment):
        dbt = [
            Path(sys.executable).with_name("dbt"),
            "debug",
            "--connection",
            f"--project-dir={graph.PROJECT}",
            f"--log-path={tmp_path}",
        ]
        subprocess.run(
            [*dbt, f"--profiles-dir={path.parent}"], env=os.environ | environment, cwd=path.parent, check=True
        )
    assert (len(tokens), "X-Amz-Signature" in tokens[0], environment["PGOPTIONS"]) == (4, True, "-c work_mem=5MB")


def test_a_build_of_every_model_waits_for_those_of_single_models(connections):
    def build(everything):
        with warehouse_profile(builds_everything=everything).ensure_profile():
            return "built"

    with ThreadPoolExecutor() as pool:
        with warehouse_profile().ensure_profile():
            assert pool.submit(build, False).result(30) == "built"
            everything = pool.submit(build, True)
            assert not wait([everything], 0.5).done
        assert everything.result(30) == "built"
