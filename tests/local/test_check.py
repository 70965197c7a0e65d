"""`check` with example data, with models, and against an earlier commit."""

import json
import re

import pytest

from bookshop_local.standin.web import Server, json_response, serving
from tests.support.own_project import OwnProject, commit_all, git

EXAMPLES = "include/example_data"
ITEMS = "id integer primary key, price numeric"


@pytest.fixture
def mine(tmp_path):
    return OwnProject(tmp_path)


def with_models(mine, sources, **models):
    declared = [{"name": schema, "tables": [{"name": name} for name in names]} for schema, names in sources.items()]
    mine.write("include/dbt/dbt_project.yml", "{name: own, profile: bookshop}")
    mine.write("include/dbt/models/sources.yml", json.dumps({"sources": declared}))
    for name, select in models.items():
        mine.write(f"include/dbt/models/{name}.sql", select)


def test_each_kind_of_feed_loads_its_example_and_no_real_system_is_asked(mine, monkeypatch):
    asked = []
    real = Server("127.0.0.1", 0, lambda request: asked.append(request.path) or json_response({}))
    monkeypatch.setenv("AIRFLOW_CONN_SHOP", json.dumps({"conn_type": "bookshop", "host": real.url}))
    mine.write(".env.local", f"AIRFLOW_CONN_ERP=postgres://me@127.0.0.1:{real.server_port}/erp")
    loaded = ["paged", "stock", "bank", "copied"]
    for name in (*loaded, "unknown"):
        mine.table(name, ITEMS)
    mine.table("a_child", "id integer primary key references raw.stock")
    api = {"token_url": f"{real.url}/token", "paging": "cursor", "next_path": "next", "data_path": "items"}
    mine.declare(
        child={"prefix": "s3://other-bucket/child/", "table": "a_child.sql"},
        paged={"conn_id": "shop", "endpoint": "v1/items?all=1", "table": "paged.sql", "api": api},
        stock={"prefix": "partners/stock/", "table": "stock.sql", "pattern": "*{{ ds }}*", "history": True},
        bank={"conn_id": "sftp", "prefix": "/out/", "table": "bank.sql", "pgp_conn_id": "keys"},
        copied={"conn_id": "erp", "source": "shop.items", "table": "copied.sql", "snapshot": True},
        erp={"conn_id": "erp", "schema": "shop", "into": "erp"},
        unknown={"endpoint": "orders", "table": "unknown.sql"},
        crm={"conn_id": "crm", "schema": "crm", "into": "crm"},
    )
    reply = {"items": [{"id": 1, "price": 5}], "next": f"{real.url}/more"}
    mine.write(f"{EXAMPLES}/api/v1/items.json", json.dumps(reply))
    for name in ("partners/stock/stock-{today}.csv", "out/list.pgp", "child/1.csv"):
        mine.write(f"{EXAMPLES}/bucket/{name}", "id,price\n1,5\n")
    mine.write(
        f"{EXAMPLES}/erp.sql",
        f"create schema shop; create table shop.items ({ITEMS}); insert into shop.items values (1, 5)",
    )
    sources = [*(f"{{{{ source('raw', '{name}') }}}}" for name in [*loaded, "unknown"]), "{{ source('erp', 'items') }}"]
    with_models(
        mine,
        {"raw": [*loaded, "unknown"], "erp": ["items"], "crm": ["people"]},
        prices=" union all ".join(f"select price from {source}" for source in sources),
        people="select * from {{ source('crm', 'people') }}",
    )
    mine.write("include/dbt/tests/total.sql", "select 1 from {{ ref('prices') }} having coalesce(sum(price), 0) <> 25")
    with serving(real):
        finished = mine.run("check")
    assert (finished.stderr, asked) == ("", [])
    assert finished.stdout.splitlines() == [
        "No example data was loaded for: unknown, crm",
        "The models that read these sources were not built: crm.people",
        "Feeds checked: 8. Models and their tests checked: 2. All are right.",
    ]


def test_a_pull_request_has_each_of_its_faults_named(mine):
    edits = {
        "rekeyed": ("id integer, price numeric, primary key (id, price)", "rekeyed.sql has another primary key"),
        "narrowed": ("id smallint primary key, price integer", "narrowed.sql makes price integer"),
        "dropped": ("id integer primary key", "dropped.sql no longer has price"),
        "required": (f"{ITEMS}, sku text not null", "required.sql adds a required column"),
    }
    for name in (*edits, "widened", "renamed", "moved", "fixed"):
        mine.table(name, ITEMS)
    mine.write(f"{EXAMPLES}/bucket/fixed/1.txt", "001 5.00\n002 6.00\n")
    with_models(mine, {"raw": ["dropped"]}, prices="select price from {{ source('raw', 'dropped') }}")
    commit_all(mine.root)

    for name, (columns, _) in edits.items():
        mine.table(name, columns)
    mine.table("added", "id integer primary key")
    mine.table("widened", "id bigint primary key, price numeric not null, other integer references raw.added")
    rename = "do $$ begin alter table raw.renamed rename price to cost; exception when undefined_column then end $$"
    mine.table("renamed", "id integer primary key, cost numeric", rename)
    git(mine.root, "rm", "dags/sql/moved.sql")
    mine.write("dags/sql/elsewhere.sql", "create table if not exists raw.moved (id text primary key, price numeric)")
    mine.declare(fixed={"prefix": "fixed/", "table": "fixed.sql", "widths": {"id": 6, "price": 2}})
    finished = mine.run("check", "--against", "main")

    causes = [cause for _, cause in edits.values()]
    causes += [
        "narrowed.sql makes id smallint",
        "elsewhere.sql makes the key id text",
        'drop constraint "rekeyed_pkey"',
    ]
    causes += ["fixed: its example data is refused", "model prices:", 'column "price" does not exist']
    assert [cause for cause in causes if cause not in finished.stderr] == [], finished.stderr
    assert re.findall(r"(.*) that are not right: (.*)", finished.stderr) == [
        ("Feeds", "1 of 1"),
        ("Changed table files", "5 of 8"),
        ("Models and their tests", "1 of 1"),
    ]
    assert finished.returncode == 1
    assert 'widened.sql: the stored rows must allow `alter column "price" set not null`' in finished.stdout


@pytest.mark.parametrize("ref", ["no-such-branch", "--output=x"])
def test_a_ref_that_is_no_commit_is_refused(mine, ref):
    mine.declare()
    commit_all(mine.root)
    finished = mine.run("check", f"--against={ref}")
    assert (finished.returncode, finished.stderr.startswith(f"Git cannot read {ref!r}")) == (1, True)


def test_a_mistake_in_the_feeds_file_is_named_with_its_line(mine):
    mine.write("dags/bookshop_feeds.py", "HOURLY = {}\nNIGHTLY = {'a': ACME}")
    assert mine.run("check").stderr.startswith("dags/bookshop_feeds.py, line 2: NameError")
