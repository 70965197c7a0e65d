"""Loads from other databases."""

import json
import shutil
from functools import partial

from bookshop_local.stack import libpq_settings
from tests.benchmarks import data, last_release
from tests.benchmarks.bench import RELEASED, Result
from tests.benchmarks.contest import COLUMNS, Contender, contest
from tests.support.database import Database
from tests.support.mariadb import mariadb

SIZES = {"orders": 1_000_000, "one-orders": 1}
CONTENDERS = {
    "Bookshop": Contender("bookshop", "database"),
    last_release.NAME: Contender(RELEASED, "database"),
    "DuckDB": Contender("duckdb", "database"),
    "dlt": Contender("dlt", "database", {"backend": "connectorx"}),
    "dlt with pyarrow": Contender("dlt", "database", {"backend": "pyarrow"}),
}


def _use_source(bench, fields, scheme):
    bench.environment["AIRFLOW_CONN_SOURCE"] = json.dumps(fields)
    bench.environment["SOURCE_URL"] = "{0}://{login}:{password}@{host}:{port}/{schema}".format(scheme, **fields)


def _contest(bench, title, fields, scheme):
    _use_source(bench, fields, scheme)
    result = contest(bench, title, CONTENDERS, source="orders")
    result.judge_against(["DuckDB"], at_least=1).judge_against(["dlt", "dlt with pyarrow"], at_least=1)
    return result.judge_against_release()


def from_postgresql(bench):
    fields = bench.stack.settings["connections"]["erp"]
    with Database(libpq_settings(fields)).connect(autocommit=True) as connection:
        for name, rows in SIZES.items():
            connection.execute(f'create table "{name}" ({data.ORDERS})')
            with connection.cursor().copy(f'copy "{name}" from stdin (format csv, header)') as copying:
                copying.write(data.as_csv(data.orders(rows)))
        connection.execute("vacuum analyze")
    return _contest(bench, "1M rows from PostgreSQL", fields, "postgresql+psycopg2")


def from_mariadb(bench):
    columns = data.ORDERS.replace(" text", " varchar(100)").replace("timestamptz", "datetime")
    with mariadb(bench.stack.folder / "mariadb") as server:
        for name, rows in SIZES.items():
            (path := bench.stack.folder / "orders.csv").write_bytes(data.as_csv(data.orders(rows), header=False))
            server.run(
                f"create table `{name}` ({columns}) character set utf8mb4",
                f"""load data local infile '{path}' into table `{name}` character set utf8mb4
                    fields terminated by ',' optionally enclosed by '"' """,
            )
        return _contest(bench, "1M rows from MariaDB", server.fields, "mysql+pymysql")


def _erp(bench):
    """The stand-in's database, with the schema `mirrored` in it, as the contenders' source."""
    fields = bench.stack.settings["connections"]["erp"]
    _use_source(bench, fields, "postgresql+psycopg2")
    (source := Database(libpq_settings(fields))).run("create schema mirrored")
    return source


def _add_orders(source, table, rows):
    with source.connect(autocommit=True) as connection:
        connection.execute(f"create table {table} ({data.ORDERS})")
        with connection.cursor().copy(f"copy {table} from stdin (format csv, header)") as copying:
            copying.write(data.as_csv(data.orders(rows)))
        connection.execute(f"vacuum analyze {table}")


def _second_runs(bench, title, contenders, *, before=lambda: None, between=lambda: None, check):
    """Each contender copies the schema `mirrored` twice, of which the second time counts.

    :param check: is called after each contender, to see that its copy is right
    """

    def entry(contender):
        run = partial(bench.run, contender.script, contender.job, schema="mirrored", **contender.settings)
        bench.new_table(data.ORDERS, contender.script)
        if contender.job == "mirror" and contender.script != "duckdb":  # These make their own tables.
            bench.db.run("drop schema bench cascade")
            shutil.rmtree(bench.environment["DLT_DATA_DIR"], ignore_errors=True)
        before(), run(), between(), bench.settle()
        figure = run()
        check()
        return figure

    chosen = bench.present(contenders)
    return Result(title, bench.in_turn({name: partial(entry, each) for name, each in chosen.items()}))


def mirror(bench):
    source, copies = _erp(bench), set()
    _add_orders(source, "original", SIZES["orders"])
    refill = f"""
        drop table if exists mirrored.orders; create table mirrored.orders ({data.ORDERS});
        insert into mirrored.orders table original
    """
    change = """
        update mirrored.orders set quantity = quantity + 1 where hashtext(order_id) % 100 = 0;
        delete from mirrored.orders where abs(hashtext(order_id) % 1000) = 1
    """
    contenders = {
        "Bookshop": Contender("bookshop", "mirror"),
        "Bookshop, as a feed": Contender("bookshop", "full_read"),
        last_release.NAME: Contender(RELEASED, "full_read"),
        "DuckDB": Contender("duckdb", "mirror"),
        "dlt": Contender("dlt", "mirror", {"backend": "connectorx"}),
    }
    result = _second_runs(
        bench,
        "A mirrored table of 1M rows, with a hundredth changed and a thousandth deleted",
        contenders,
        before=partial(source.run, refill),
        between=lambda: (source.run(change), source.run("vacuum analyze")),
        check=lambda: copies.add(bench.fingerprint(COLUMNS)),
    )
    assert [rows for rows, _ in copies] == [source.one("select count(*) from mirrored.orders")]
    return result.judge_against(["DuckDB", "dlt"], at_least=2).judge_against_release()


def many_tables(bench):
    source, names = _erp(bench), [f"orders_{number}" for number in range(200)]
    for name in names:
        _add_orders(source, f"mirrored.{name}", 100)

    def check():
        assert {bench.db.one(f"select count(*) from bench.{name}") for name in names} == {100}

    contenders = {
        "Bookshop": Contender("bookshop", "mirror"),
        "dlt": Contender("dlt", "mirror", {"backend": "pyarrow"}),
    }
    with bench.at_a_distance():
        title = "A mirror of 200 small tables with nothing changed, with the source and the warehouse at 2 ms"
        return _second_runs(bench, title, contenders, check=check).judge_against(["dlt"], at_least=2)


def mirror_memory(bench):
    source, figures = _erp(bench), {}
    for tables, rows in [(1, 500_000), (1, 2_000_000), (200, 10_000)]:
        source.run("drop schema mirrored cascade; create schema mirrored")
        for number in range(tables):
            _add_orders(source, f"mirrored.orders_{number}", rows)
        bench.new_table(data.ORDERS)
        figures[f"{tables} of {rows:,} rows"] = bench.run("bookshop", "mirror", schema="mirrored")
    first, *others = (figure.megabytes for figure in figures.values())
    result = Result("A mirror's first run, by the number and the size of its tables", figures)
    return result.judge("times the memory of the first", max(others) / first, at_most=1.25)
