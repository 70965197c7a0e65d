"""The `bookshop` command, as a user runs it."""

import json
import re
from functools import partial

import pytest

from bookshop import BookshopWarehouseHook
from bookshop_local import packages
from bookshop_local.connections import plain_warehouse
from bookshop_local.errors import CommandError
from bookshop_local.project import Project
from tests.support.command import run_bookshop


@pytest.fixture
def bookshop(connections, tmp_path):
    return partial(run_bookshop, cwd=tmp_path)


def test_a_new_feed_from_describe_to_its_rejects(db, bookshop, tmp_path):
    file = db.write("ISBN;Price;Sold\n0306406152;9,50;03/04/2026\n0306406160;1,25;04/04/2026\n", "acme.csv")
    draft = bookshop("describe", file).stdout
    (tmp_path / "acme.sql").write_text(
        re.sub(r"sold +text", "sold date", re.sub(r"isbn +text", "isbn bookshop_meta.isbn", draft))
    )
    db.write(file.read_text() + "812971060;=1;05/04/2026\n", "acme.csv")

    doubt = bookshop("load", file, "--table", "acme.sql", "--dry-run")
    assert (doubt.returncode, "date_order= is --date-order" in doubt.stderr) == (1, True)
    load = ["load", file, "--table", "acme.sql", "--date-order", "dmy"]
    assert "3 read = 2 inserted + 1 rejected" in bookshop(*load, "--max-rejected", 1, "--dry-run").stdout
    assert db.one("select to_regclass('raw.acme')") is None

    *_, command, load_id = bookshop(*load).stderr.split()
    assert bookshop(command, load_id).stdout == f"Wrote rejects-{load_id}.csv\n"
    assert "acme.csv,4,isbn,812971060,fails the ISBN checksum" in (tmp_path / f"rejects-{load_id}.csv").read_text()
    assert json.loads(bookshop(*load, "--max-rejected", 1, "--json", "--column", "Price=").stdout)["inserted"] == 2
    assert db.run("select distinct price from raw.acme") == [(None,)]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["load", "nope.csv", "--table", "t"], "Cannot read nope.csv"),
        (["load", __file__, "--table", "t", "--conn", "nope"], "Add AIRFLOW_CONN_NOPE to .env.local"),
        (["rejects", 7], "no load 7"),
    ],
)
def test_bad_input_gets_a_message_and_no_traceback(bookshop, arguments, cause):
    finished = bookshop(*arguments)
    assert (finished.returncode, cause in finished.stderr, "Traceback" in finished.stderr) == (1, True, False)


def test_only_personal_commands_see_env_local_or_the_shells_connections(project, tmp_path, monkeypatch):
    (tmp_path / ".env.local").write_text("AIRFLOW_CONN_REAL=postgres://real\n")
    monkeypatch.setenv("AIRFLOW_CONN_OTHER", "postgres://other")
    mine, names = Project(project.root, tmp_path), {"AIRFLOW_CONN_REAL", "AIRFLOW_CONN_OTHER"}
    assert [names & set(mine.environment(personal=personal)) for personal in (True, False)] == [names, set()]


def test_a_program_that_cannot_be_installed_gives_the_command_to_type(tmp_path, monkeypatch):
    (apt := tmp_path / "apt-get").write_text("#!/bin/sh\nexit 100\n")
    apt.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(CommandError, match=r"(?s)Type this.*apt-get install -y no-such-program"):
        packages.program("no-such-program")


def test_an_endpoint_from_describe_to_its_tables(db, bookshop, tmp_path):
    settings, *files = bookshop("describe", "--endpoint", "orders").stdout.split("\n-- dags/sql/")
    assert 'children={"lines":"load_orders_lines.sql"}' in settings
    for file in files:
        name, _, sql = file.partition("\n")
        (tmp_path / name).write_text(sql)
    load = ["load", "--endpoint", "orders?limit=1000", "--table", "load_orders.sql"]
    load += ["--children", '{"lines": "load_orders_lines.sql"}']
    assert "raw.orders_lines: " in bookshop(*load, "--dry-run").stdout
    assert db.one("select to_regclass('raw.orders')") is None
    assert bookshop(*load).returncode == 0
    assert db.one("select count(distinct parent_id) from raw.orders_lines") == db.one("select count(*) from raw.orders")


@pytest.mark.parametrize(
    "definition",
    [
        "bookshop-warehouse://me:p%40ss%2Fw@DB.example.com:6543/my%20db?sslmode=require&other=1",
        "postgresql://db.example.com/?connect_timeout=3",
        "postgres://me@[::1]:5432/db?__extra__=%7B%22keepalives%22%3A1%7D",
        '{"conn_type": "postgres", "host": "h", "port": 1, "login": "me", "extra": "{\\"sslmode\\": \\"allow\\"}"}',
        '{"conn_type": "postgres", "host": "h", "schema": "db", "password": "", "extra": {"user": "other"}}',
    ],
)
def test_the_command_reads_a_plain_connection_just_as_a_task_does(monkeypatch, definition):
    monkeypatch.setenv("AIRFLOW_CONN_MINE", definition)
    expected = BookshopWarehouseHook("mine").warehouse.current_parameters()
    assert plain_warehouse(definition).current_parameters() == expected


@pytest.mark.parametrize(
    "definition", ["postgres://h/db?iam=true", "postgres://%2Ftmp/db", "postgres://h:x/db", "{", ""]
)
def test_any_other_connection_is_left_to_airflow(definition):
    assert plain_warehouse(definition) is None
