"""The docs' examples run. A comment above a block, `<!-- name -->`, lets a test find it."""

import inspect
import json
import pkgutil
import re
import shlex
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import jinja2
import pytest
from airflow.sdk import DAG

import bookshop
from bookshop_feed_tasks import load_tasks, own_schedules
from bookshop_ingest.postgres.ddl import parse_ddl
from bookshop_ingest.sources.api.settings import ApiSettings
from bookshop_local.standin.web import json_response
from bookshop_plugins import macros
from bookshop_plugins.audit import store
from bookshop_plugins.audit.events import event, task_event
from tests.support.command import run_bookshop
from tests.support.context import Instance, run
from tests.support.database import Database
from tests.support.files import as_xlsx, as_zip
from tests.support.manual import MANUAL, NAMED, NAMES, PAGES
from tests.support.pgp import PASSPHRASE
from tests.support.shop import item


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """A folder with the docs' files, in which table files are found."""
    for name in ("acme.csv", *(name for name in NAMED if name.endswith(".sql"))):
        (tmp_path / Path(name).name).write_text(NAMED[name])
    monkeypatch.setattr("bookshop.tables._project_sql_folders", lambda: [tmp_path])
    return tmp_path


@pytest.mark.parametrize("code", re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL), ids=lambda code: code[:30])
def test_each_python_example_runs_in_a_dag(code):
    with DAG("docs") as dag:
        exec(code, dict(NAMES))
    assert len(dag.tasks) == code.count("task_id=")


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if "```console" in text], ids=lambda p: p.name)
def test_a_pages_commands_print_what_it_shows(db, connections, tmp_path, page):
    """`cat` shows a file that the reader is to write, and `…` stands for any text."""
    transcript = "".join(re.findall(r"```console\n(.*?)```", PAGES[page], re.DOTALL))
    for step in re.split(r"^\$ ", transcript, flags=re.MULTILINE)[1:]:
        line, _, shown = step.partition("\n")
        program, *arguments = shlex.split(line)
        if program == "cat":
            (tmp_path / arguments[0]).write_text(shown)
        else:
            finished = run_bookshop(*arguments, cwd=tmp_path)
            printed, pattern = finished.stdout + finished.stderr, ".*".join(map(re.escape, shown.strip().split("…")))
            assert re.fullmatch(pattern, printed.strip(), re.DOTALL), (line, printed)


def test_every_link_within_the_docs_leads_somewhere():
    for page, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            path = (page.parent / target).resolve() if target else page
            headings = re.findall(r"^#+ (.*)", PAGES.get(path, ""), re.MULTILINE)
            assert path.exists(), (page, target)
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_argument_and_setting_is_documented():
    operators = [
        each for name, each in NAMES.items() if name.startswith(("Bookshop", "Count")) and name.endswith("Operator")
    ]
    names = {name for each in [*operators, ApiSettings] for name in inspect.signature(each.__init__).parameters}
    assert [
        name for name in names - {"self", "kwargs", "_linked_table"} if not re.search(rf"[`( ]{name}[`=]", MANUAL)
    ] == []


def test_the_first_load_prints_the_receipt_that_is_shown(db, connections, checkout):
    (checkout / "shelf.csv").write_text(NAMED["shelf.csv"])
    printed = run_bookshop(*shlex.split(NAMED["load the shelf"])[1:], cwd=checkout).stdout
    assert "3 read = 2 inserted + 1 rejected" in printed


def test_the_new_feed_can_be_tried_and_listed(db, s3, connections, checkout):
    printed = run_bookshop(*shlex.split(NAMED["try"])[1:], cwd=checkout).stdout
    assert "3 read = 2 inserted + 1 rejected" in printed
    entry = eval(NAMED["entry"])
    s3.storage.put(entry["prefix"] + "acme.csv", NAMED["acme.csv"].encode())
    assert run(bookshop.BookshopFilesToWarehouseOperator(task_id="load", **entry)) == 2
    assert db.rows("price::text, counted::text", "raw.acme") == [("1204.00", "2026-04-04"), ("49.90", "2026-04-03")]


def test_feeds_that_share_their_settings_share_a_dag():
    exec(NAMED["shared settings"], declared := {})
    [(dag_id, (schedule, feeds))] = own_schedules(declared["HOURLY"]).items()
    with DAG(dag_id, schedule=schedule) as dag:
        load_tasks(feeds)
    dag.validate()
    assert (dag_id, dag.task_ids) == ("bookshop_feed_acme", ["load_acme_stock", "load_acme_prices"])


def test_three_ordinary_partners_load_from_one_entry_each(db, s3, sftp, connections, checkout):
    stock = "ISBN;Title;Quantity\n0306406152;Żółć;3\n".encode("cp1250")
    sftp.put("outgoing/stock.zip", as_zip({"Łódź.csv": stock, "Kraków.csv": stock, "README.txt": "Hello"}))
    sheet = [("Title", "Amount"), ("Emma", 10), ("Odes", 5), ("Total", 15)]
    s3.storage.put("partners/branches/sales_2026-10.xlsx", as_xlsx(sheet, sheet))
    (checkout / "load_publisher_titles.sql").write_text(
        "create schema raw; create table raw.publisher_titles (record_reference text primary key, prices jsonb)"
    )
    for partner in ("zip", "workbook", "onix"):
        run(bookshop.BookshopFilesToWarehouseOperator(task_id="load", **eval(NAMED[f"{partner} entry"])))
    assert db.rows("depot, title", "depots") == [("Kraków", "Żółć"), ("Łódź", "Żółć")]
    assert db.run("select month::text, count(distinct branch), sum(amount) from branch_sales group by 1") == [
        ("2026-10-01", 2, 30)
    ]
    assert db.run("select distinct prices -> 0 ->> 'currency' from raw.publisher_titles") == [("GBP",)]


def test_a_banks_file_loads_from_one_entry(db, start_ftp, gpg, connect, connections, checkout):
    ftp = start_ftp()
    ftp.put("outgoing/settlements.pgp", gpg.encrypt(NAMED["settlements.txt"], signer="bank"))
    connect("bank_ftp", **json.loads(NAMED["ftp connection"]) | ftp.fields)
    keys = NAMED["pgp connection"].replace("PASSPHRASE", PASSPHRASE).replace('"OUR KEY"', json.dumps(gpg.private_key()))
    connect("bank_pgp", **json.loads(keys.replace('"THEIR KEY"', json.dumps(gpg.public_key()))))
    with DAG("docs"):
        [load] = load_tasks({"settlements": eval(NAMED["bank entry"])}).values()
    assert [run(load) for _ in range(2)] == [2, 0]
    assert db.rows("paid_on::text, amount::text", "settlements") == [("2026-03-02", "49.90"), ("2026-03-02", "1204.00")]


def test_a_list_that_is_sent_ahead_waits_for_its_day(db, s3, connections):
    db.run("create schema raw; create table raw.prices (sku text primary key, price integer)")
    entry = eval(NAMED["ahead entry"]) | {"prefix": s3.prefix}
    s3.put("prices_2026-01-01.csv", "sku,price\na,1\n", datetime(2025, 12, 15, tzinfo=UTC))
    s3.put("prices_2099-01-01.csv", "sku,price\na,2\n")
    run(bookshop.BookshopFilesToWarehouseOperator(task_id="load", **entry))
    assert db.rows("price", "raw.prices") == [(1,)]


def test_each_layout_is_read_by_its_own_entry_and_both_stand_in_one_order(db, s3, connections):
    db.run("create schema raw; create table raw.prices (sku text primary key, price numeric)")
    exec(NAMED["layout entries"], declared := {})
    s3.put("prices_20250701.txt", "A0011234.50\n")
    s3.put("prices_20250630.txt", "A00112.00\nB00207.99\n")
    for entry in reversed(declared["FEEDS"].values()):
        run(bookshop.BookshopFilesToWarehouseOperator(task_id="load", **entry | {"prefix": s3.prefix}))
    assert db.rows("sku, price::text", "raw.prices") == [("A001", "1234.50"), ("B002", "7.99")]


def test_the_refunds_example_reads_a_child_endpoint_of_each_changed_order(db, shop, connections, connect):
    def respond(request):
        if order := re.fullmatch(r"/api/orders/(\d+)/refunds", request.path):
            return json_response({"data": [{"id": 10 * int(order[1])}]})
        return shop.api.respond(request)

    shop.respond, shop.api.collections["orders"] = respond, shop.items
    shop.api.collection = shop.api.collections.get
    for number in (1, 5):
        shop.items.put(item(number))
    connect("bookshop_api_default", conn_type="bookshop", host=shop.url, password=shop.token)
    db.run("create table refunds (id int primary key, order_id int, updated_at timestamptz)")
    with DAG("docs") as dag:
        exec(NAMED["refunds"], dict(NAMES))
    assert [run(dag.tasks[0]) for _ in range(2)] == [2, 1]
    assert db.rows("id, order_id", "refunds") == [(10, 1), (50, 5)]


def test_the_example_connections_parse(monkeypatch):
    for line in NAMED[".env.local"].splitlines():
        monkeypatch.setenv(*line.split("=", 1))
    assert bookshop.BookshopApiHook().api.credentials == {"Authorization": "Bearer TOKEN"}
    with bookshop.BookshopStorageHook().open("key") as (bucket, _):
        assert bucket.name == "my-partners"
    assert bookshop.BookshopWarehouseHook().connection.conn_type == "bookshop_warehouse"


def test_the_stated_rights_are_enough(stack, tmp_path):
    with stack.postgres.as_superuser() as connection:
        connection.execute("create database analytics")
        connection.execute(f"revoke all on database analytics from public; {NAMED['rights']}")
    mine = Database(stack.warehouse | {"dbname": "analytics", "user": "bookshop", "password": "CHANGE ME"}, tmp_path)
    table = parse_ddl("acme.sql", NAMED["dags/sql/load_acme.sql"])
    assert [mine.load(f"isbn,title,quantity\n0306406152,a,{n}\n", table=table).updated for n in (1, 2)] == [0, 1]


def test_the_macros_give_what_the_reference_says():
    rows = re.findall(r"\| `(\{\{.*\}\})` \| `(.*)` \|", MANUAL)
    assert len(rows) == 4
    assert [(text, jinja2.Template(text).render(macros=SimpleNamespace(bookshop=macros))) for text, _ in rows] == rows


def test_the_example_event_has_the_real_fields():
    assert list(json.loads(NAMED["event"])) == list(
        task_event("failed", Instance(start_date=None), try_id=1, operator="Op")
    )


def test_set_aside_events_can_be_sent_again(db):
    db.create("id integer")
    with db.connect(autocommit=True) as connection:
        store.add(connection, [stored := event("asset_created", None)])
        store.settle(connection, [stored["event_id"]], "set_aside")
        connection.execute(NAMED["resend"])
        assert store.due(connection, 9) == [stored]


def test_each_function_on_the_architectures_path_exists(project):
    names = re.findall(
        r"^\| (?:\d\. )?`([a-z_]+\.[\w.]+)` \|", (project.root / "docs/architecture.md").read_text(), re.M
    )
    assert len(names) == 10
    assert all(callable(pkgutil.resolve_name(f"bookshop_ingest.{name}")) for name in names)
