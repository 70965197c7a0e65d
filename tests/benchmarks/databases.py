"""Loads from other databases."""

import json

from bookshop_local.stack import libpq_settings
from tests.benchmarks import data
from tests.benchmarks.contest import Contender, contest
from tests.support.database import Database
from tests.support.mariadb import mariadb

SIZES = {"orders": 1_000_000, "one-orders": 1}
CONTENDERS = {
    "Bookshop": Contender("bookshop", "database"),
    "dlt": Contender("dlt", "database", {"backend": "connectorx"}),
    "dlt with pyarrow": Contender("dlt", "database", {"backend": "pyarrow"}),
}


def _contest(bench, title, fields, scheme):
    bench.environment["AIRFLOW_CONN_SOURCE"] = json.dumps(fields)
    bench.environment["SOURCE_URL"] = "{0}://{login}:{password}@{host}:{port}/{schema}".format(scheme, **fields)
    return contest(bench, title, CONTENDERS, source="orders").judge_against(list(CONTENDERS)[1:], at_least=2)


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
