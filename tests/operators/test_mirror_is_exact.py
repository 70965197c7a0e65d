"""Random sources in real PostgreSQL and MariaDB. After each green run, every table must equal its source.

`MIRROR_NIGHTS=200` gives the long form, and `MIRROR_SEED` varies it.
"""

import os
import random
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import count

import pytest

import bookshop
from bookshop_ingest.load import unchanged

NIGHTS, SEED = int(os.environ.get("MIRROR_NIGHTS", "14")), os.environ.get("MIRROR_SEED", "0")
TEXTS = ["", " ", " a ", 'a,"b"', "\\N", "line\r\nbreak", "\ufeffé😀", '="1"', "NULL", "\\.", "1e+20"]

# Each type with some of its values, as text that the server casts.
POSTGRESQL = {
    "smallint": ["0", "-32768"],
    "integer": ["1", "2147483647"],
    "bigint": ["-9223372036854775808", "7"],
    "numeric": ["1.10", "1.1", "NaN", "-Infinity", "1e-40", "1e200"],
    "numeric(6,3)": ["1.250", "-0.001", "NaN", "1.000", "123.456"],
    "numeric(12,4)": ["12345678.1234", "0"],
    "real": ["0.1", "-0", "0", "NaN", "3.4e38"],
    "double precision": ["0.1234567890123456789", "1e+20", "-Infinity", "5e-324"],
    "boolean": ["t", "f"],
    "text": TEXTS,
    "varchar(12)": TEXTS,
    "char(12)": TEXTS,
    "bytea": ["", "\\x00ff22"],
    "date": ["2026-02-03", "infinity", "0044-03-15 BC", "0001-01-01", "20000-01-01", "1900-01-01", "2499-12-31"],
    "timestamp": ["2026-03-29 01:30:00.5", "-infinity", "9999-12-31 23:59:59.999999", "1900-01-01 00:00"],
    "timestamptz": ["2026-10-25 01:30:00+02", "infinity", "1890-01-01 00:00+00", "1950-01-01 00:00+00 BC"],
    "time": ["24:00:00", "00:00:00.000001"],
    "timetz": ["10:00+05:30", "04:30+00"],
    "interval": ["1 day", "24 hours", "-1 year 2 months -3 days 04:05:06.000007"],
    "uuid": ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"],
    "json": ["null", ' {"a": 1, "a": 2} ', '"\\u0000"'],
    "jsonb": ["null", '{"a": 1.10}', '{"a": 1.1}', '""'],
    "xml": ["", " <a/> "],
    "tsvector": ["", "a:1 b"],
    "varbit": ["", "0101"],
    "bit(3)": ["010"],
    "inet": ["192.0.2.1/24"],
    "point": ["(1,2.5)"],
    "daterange": ["empty", "[2026-01-01,infinity)"],
    "integer[]": ["{}", "{{1,2},{3,NULL}}", "[0:1]={1,2}"],
    "bigint[]": ["{9223372036854775807}"],
    "text[]": ['{"NULL",NULL," ","a,\\"b"}'],
    "timestamptz[]": ['{infinity,"1890-01-01 00:00+00"}'],
    "shop.mood": ["ok", " so so"],
    "shop.price": ["1.50"],
}
POSTGRESQL_WIDER = {
    **{"smallint": "integer", "integer": "bigint", "bigint": "numeric", "real": "double precision"},
    **{"numeric(6,3)": "numeric(12,4)", "numeric(12,4)": "numeric", "varchar(12)": "text", "integer[]": "bigint[]"},
}
MARIADB = {
    "tinyint": ["1", "-128"],
    "smallint": ["32767"],
    "int": ["-2147483648"],
    "bigint unsigned": ["18446744073709551615"],
    "decimal(6,3)": ["1.250", "-0.001", "1.000"],
    "decimal(40,20)": ["-1.00000000000000000001"],
    "double": ["0.1234567890123456789", "1e20", "5e-324"],
    "text": TEXTS,
    "varchar(12)": TEXTS,
    "varbinary(12)": TEXTS[:6],
    "blob": TEXTS,
    "enum('a', 'b')": ["a", "b"],
    "set('a', 'b')": ["", "a,b"],
    "json": ["null", ' {"a": 1.10} '],
    "date": ["2026-02-03", "0000-00-00", "0001-01-01", "9999-12-31"],
    "datetime(6)": ["2026-03-29 01:30:00.5", "0000-00-00", "1000-01-01"],
    "timestamp null": ["2026-03-29 01:30:00", "0000-00-00"],
    "time(6)": ["-838:59:58.000001", "24:00:00"],
    "year": ["2026"],
}
MARIADB_WIDER = {"tinyint": "smallint", "smallint": "int", "decimal(6,3)": "decimal(40,20)", "varchar(12)": "text"}


@dataclass
class RandomSource:
    """Changes the schema `shop` at random."""

    connection: object
    values: dict
    wider: dict
    is_postgresql: bool
    chance: random.Random
    tables: dict = field(default_factory=dict)
    dumped_columns: dict = field(default_factory=dict)
    numbers: object = field(default_factory=lambda: count(1))
    tally: Counter = field(default_factory=Counter)

    def run(self, statement, parameters=None, connection=None):
        cursor = (connection or self.connection).cursor()
        cursor.execute(statement, parameters)
        return cursor.fetchall() if cursor.description else None

    def value(self, kind):
        return self.chance.choice([*self.values[kind], None])

    def add_table(self, kinds=None):
        name = f"t{next(self.numbers)}"
        kinds = kinds or self.chance.sample(list(self.values), 5)
        self.tables[name] = {f"c{next(self.numbers)}": kind for kind in kinds}
        key = "primary key" if len(self.tables) % 2 else ""
        columns = ", ".join(f"{column} {kind}" for column, kind in self.tables[name].items())
        self.run(f"create table shop.{name} (id integer {key}, updated_at timestamp null, {columns})")
        for _ in range(6):
            self.insert(name)

    def insert(self, table, connection=None):
        # A table with no key gets rows with the same id, and some that are alike in all.
        has_key = list(self.tables).index(table) % 2 == 0
        row = [next(self.numbers) if has_key else self.chance.randrange(3), self.chance.choice([None, "2026-01-01"])]
        row += map(self.value, self.tables[table].values())
        for _ in range(1 if has_key else self.chance.randint(1, 2)):
            self.run(f"insert into shop.{table} values ({', '.join(['%s'] * len(row))})", row, connection)

    def update(self, table):
        for column, kind in self.tables[table].items():
            version = self.chance.choice(["updated_at", "null", "now()", "'2001-01-01'"])
            statement = f"update shop.{table} set {column} = %s, updated_at = {version} where mod(id, 3) = %s"
            if self.chance.random() < 0.5:
                self.run(statement, [self.value(kind), self.chance.randrange(3)])

    def delete(self, table):
        self.run(f"delete from shop.{table} where mod(id, 5) = {self.chance.randrange(5)}")

    def add_column(self, table):
        column, kind = f"c{next(self.numbers)}", self.chance.choice(list(self.values))
        self.run(f"alter table shop.{table} add {column} {kind}")
        self.run(f"update shop.{table} set {column} = %s", [self.value(kind)])
        self.tables[table][column] = kind

    def widen(self, table):
        for column, kind in self.tables[table].items():
            if wider := self.wider.get(kind):
                change = f"alter {column} type" if self.is_postgresql else f"modify {column}"
                self.run(f"alter table shop.{table} {change} {wider}")
                self.tables[table][column] = wider
                return

    def back_up_or_restore(self, table):
        if table not in self.dumped_columns:
            self.run(f"create table shop.dump_{table} as select * from shop.{table}")
            self.dumped_columns[table] = ", ".join(["id", "updated_at", *self.tables[table]])
            return
        columns = self.dumped_columns[table]
        self.run(f"truncate shop.{table}")
        self.run(f"insert into shop.{table} ({columns}) select {columns} from shop.dump_{table}")
        self.tally["restores"] += 1

    def pass_a_day(self):
        changes = [self.insert, self.update, self.update, self.delete, self.add_column, self.widen]
        for change in self.chance.choices([*changes, self.back_up_or_restore], k=8):
            change(self.chance.choice(list(self.tables)))
        if len(self.tables) < 6 and self.chance.random() < 0.3:
            self.add_table()


def as_text_in_postgresql(connection, table):
    with connection.transaction():
        connection.execute("set local timezone = 'UTC'; set local datestyle = 'ISO'")
        connection.execute("set local intervalstyle = 'postgres'; set local bytea_output = 'hex'")
        return Counter(connection.execute(f"select t::text from {table} t").fetchall())


def as_python(rows):
    """Rows as both drivers can give them. A zero date, which PyMySQL leaves as text, stands for none."""

    def plain(value):
        if isinstance(value, datetime) and value.tzinfo:
            return value.astimezone(UTC).replace(tzinfo=None)
        return None if isinstance(value, str) and value.startswith("0000-00-00") else value

    return Counter(tuple(map(plain, row)) for row in rows)


@pytest.mark.parametrize("kind", ["postgresql", "mysql"])
def test_after_each_run_every_table_equals_its_source(request, db, kind, monkeypatch):
    monkeypatch.setattr(unchanged, "FEWEST_ROWS", 0)  # So that these small tables use the cache of lines too.
    server, is_postgresql = request.getfixturevalue(kind), kind == "postgresql"
    values, wider = (POSTGRESQL, POSTGRESQL_WIDER) if is_postgresql else (MARIADB, MARIADB_WIDER)
    with closing(server.connect(autocommit=True)) as connection, closing(server.connect()) as slow:
        source = RandomSource(connection, values, wider, is_postgresql, random.Random(f"{kind} {SEED}"))
        if is_postgresql:
            source.run("create type shop.mood as enum ('ok', ' so so'); create domain shop.price as numeric(4, 2)")
        source.add_table(list(values)), source.add_table(list(values)), source.add_table()
        for night in range(NIGHTS):
            source.pass_a_day()
            source.insert(source.chance.choice(list(source.tables)), slow)
            task = bookshop.BookshopMirrorOperator(
                task_id="mirror", conn_id="erp", schema="shop", into="raw", skip=["dump_*"], history=["t1"]
            )
            receipt = task.load_now()
            source.tally.update({name: getattr(receipt, name) for name in ("inserted", "updated", "deleted")})
            with db.connect() as warehouse:
                for table in source.tables:
                    if is_postgresql:
                        stored = as_text_in_postgresql(warehouse, f"raw.{table}")
                        expected = as_text_in_postgresql(connection, f"shop.{table}")
                    else:
                        stored = as_python(warehouse.execute(f"table raw.{table}"))
                        expected = as_python(source.run(f"select * from shop.{table}"))
                    assert stored == expected, f"{table} differs after night {night}"
            slow.commit()
        assert all(source.tally[name] for name in ("inserted", "updated", "deleted", "restores"))
