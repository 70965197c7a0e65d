"""The examples of docs/day-two.md, in the page's order."""

import shlex

from airflow.sdk import DAG

from bookshop import BookshopWarehouseHook
from bookshop_ingest.postgres.ddl import parse_ddl
from tests.support.command import run_bookshop
from tests.support.context import run
from tests.support.manual import NAMED, NAMES

PRICES = parse_ddl(
    "prices.sql",
    "create table if not exists prices (sku text primary key, price numeric(4, 2) check (price > 0), _load_id bigint)",
)


def test_a_feeds_life(db, s3, connections):
    before, after = PRICES, parse_ddl("prices.sql", NAMED["table after"])
    s3.put("1.csv", "sku,price\na,1\nb,0\nCUSTOMER,-1\n")
    s3.load(db, table=before, max_rejected=2)
    s3.put("2.csv", "sku,price\na,9\n")
    s3.load(db, table=before)
    undo = ["undo", 2]
    assert (run_bookshop(*undo, answer="n\n").returncode, db.rows("price", "prices")) == (1, [(9,)])
    assert (run_bookshop(*undo, answer="y\n").returncode, db.rows("price", "prices")) == (0, [(1,)])
    assert s3.load(db, table=after).inserted == 1
    status = run_bookshop("status")
    assert (status.returncode, status.stdout.split()[-5], status.stdout.split()[-1]) == (0, "healthy", "1")

    db.run(NAMED["rename"] + NAMED["start over"])
    renamed = parse_ddl("prices.sql", NAMED["table after"].replace("price ", "net_price "))
    s3.load(db, table=renamed, columns={"price": "net_price"}, max_rejected=1)
    assert db.rows("sku, net_price", "prices") == [("a", 1), ("b", 0)]

    with DAG("docs") as dag:
        exec(NAMED["silence"], dict(NAMES))
    run(dag.tasks[0])
    db.run("update bookshop_meta.feeds set first_run_at = now() - interval '9 days'")
    status = run_bookshop("status")
    assert (status.returncode, "late" in status.stdout) == (1, True)


def test_a_price_is_found_by_its_day(db, s3):
    for day, price in enumerate([5, 6, 7], 2):
        s3.put(f"prices_2025-12-0{day}.csv", f"sku,price\na,{price}\n")
    s3.load(db, table=PRICES, snapshot=True, history=True)
    assert db.run(NAMED["price on a day"]) == [("a", 6)]


def test_a_customer_is_erased_after_a_question_or_by_the_hook(db, connections):
    db.run("create table customers (id integer primary key, email text); create table notes (body text)")
    db.load("id,email\n1,Customer42@example.com\n2,a\n3,b\n4,cc\n", table="customers", personal=["email"])
    db.load("body\nRing customer42@example.com\n", table="notes")
    erase = shlex.split(NAMED["erase"])[1:]
    assert (run_bookshop(*erase, answer="n\n").returncode, db.one("select count(email) from customers")) == (1, 4)
    erased = run_bookshop(*erase, answer="y\n")
    assert (erased.returncode, "public.notes.body: 1 rows" in erased.stdout) == (1, True)
    assert run_bookshop("erase", "notes", "body=Ring customer42@example.com", "--yes").returncode == 0
    BookshopWarehouseHook().erase("customers", "email", "a")
    BookshopWarehouseHook().erase_person("cc")
    assert db.rows(table="customers") == [(1, None), (2, None), (3, "b"), (4, None)]
