"""Loads of all kinds, broken at random points and retried, against a plain model.

This runs 25 loads. For the long form: FAULT_LOADS=200 ./dev test tests/faults -s
"""

import gzip
import multiprocessing
import os
import random
from collections import Counter
from datetime import UTC, datetime

from bookshop_local.postgres import Postgres
from bookshop_local.stack import libpq_settings, local_settings
from bookshop_local.standin.web import serving
from tests.faults import child
from tests.faults.proxy import Proxy
from tests.support.database import Database
from tests.support.files import as_csv, as_json_lines, as_parquet, as_xlsx
from tests.support.shop import item

LOADS = int(os.environ.get("FAULT_LOADS", 25))
SEED = os.environ.get("FAULT_SEED", "bookshop")
KEYED = "id integer primary key, value integer, _load_id bigint"
TABLES = {
    "merge": KEYED,
    "snapshot": KEYED,
    "append": "id integer, value integer, _load_id bigint",
    "pages": f"{KEYED}, updated_at timestamptz",
    "export": f"{KEYED}, updated_at timestamptz",
}
FORMATS = [
    lambda rows: as_csv(rows).encode(),
    lambda rows: gzip.compress(as_json_lines(rows), mtime=0),
    as_parquet,
    as_xlsx,
]
DATABASE_FAULTS = ["sigkill", "dropped connection", "restart", "two at once"]
STORAGE_FAULTS = ["read cut short", "object replaced"]
# Beside any byte, the points that matter most: the ledger entry, and a commit whose reply is lost.
LANDMARKS = [b"insert into bookshop_meta.loads", b"COMMIT", b"update public."]


class World:
    """The sources, and what each table should hold once they are loaded."""

    def __init__(self, chance, s3, shop):
        self.chance, self.s3, self.shop = chance, s3, shop
        self.merged, self.snapshot, self.appended, self.items = {}, {}, {}, {}
        self.names = {}

    def expected(self, kind):
        if kind == "append":
            return sorted(row for rows in self.appended.values() for row in rows.items())
        return sorted({"merge": self.merged, "snapshot": self.snapshot}.get(kind, self.items).items())

    def change(self, kind, number):
        if kind in ("pages", "export"):
            for key, value in self._rows().items():
                self.items[key] = value
                self.shop.items.put(item(key, value, datetime.now(UTC)))
        else:
            is_correction = kind == "append" and self.appended and self.chance.random() < 0.3
            self.deliver(
                kind, self.chance.choice(sorted(self.appended)) if is_correction else f"{kind}/{number}", self._rows()
            )

    def deliver(self, kind, name, rows):
        self.names[kind] = name, rows
        rejected = [(9_999, 2**40)]
        content = self.chance.choice(FORMATS)([("id", "value"), *rows.items(), *rejected])
        self.size = len(content)
        self.s3.put(name, content)
        if kind == "merge":
            self.merged |= rows
        elif kind == "snapshot":
            self.snapshot = rows
        else:
            self.appended[name] = rows

    def replace_last(self, kind):
        """With the same keys, so that the result is the same whether or not the first version loaded."""
        name, rows = self.names[kind]
        self.deliver(kind, name, {key: value + 1 for key, value in rows.items()})

    def _rows(self):
        return {
            key: self.chance.randrange(3) for key in self.chance.sample(range(3_000), self.chance.randrange(300, 1_500))
        }


def test_after_retries_every_table_equals_the_model_and_the_ledger_agrees(project, stack, s3, shop):
    chance, fired = random.Random(SEED), Counter()
    world, forks = World(chance, s3, shop), multiprocessing.get_context("forkserver")
    forks.set_forkserver_preload([child.__name__])
    shop.api.exports.seconds = 0

    with Postgres(stack.folder / "faults") as postgres:
        with postgres.as_superuser() as connection:
            # A fault kills the server, but never the machine. Each commit must still be written at once.
            connection.execute("alter system set fsync = off")
            connection.execute("select pg_reload_conf()")
        db = Database(libpq_settings(local_settings(project, postgres)["connections"]["bookshop_warehouse_default"]))
        db.run("; ".join(f"create table {kind} ({columns})" for kind, columns in TABLES.items()))
        to_database, to_storage = Proxy(postgres.port), Proxy(stack.standins.ports.s3)

        def start(kind):
            arguments = kind, db.parameters | {"port": to_database.port}, to_storage.port, s3.prefix, shop.url
            (process := forks.Process(target=child.load, args=arguments)).start()
            return process

        def arm(fault, kind, running):
            actions = {
                "sigkill": lambda: running[0].kill(),
                "dropped connection": lambda: True,
                "restart": lambda: postgres.stop(crash=True),
                "read cut short": lambda: True,
                "object replaced": lambda: world.replace_last(kind),
            }
            if fault in STORAGE_FAULTS:
                proxy, point = to_storage, chance.choice([chance.randrange(world.size), b"</ListBucketResult>"])
            else:
                proxy, point = to_database, chance.choice([chance.randrange(40_000), chance.choice(LANDMARKS)])
            proxy.arm(point, lambda: fired.update([fault]) or actions[fault]())

        with serving(to_database), serving(to_storage):
            for number in range(LOADS):
                kind = chance.choice(list(TABLES))
                fault = chance.choice(DATABASE_FAULTS + STORAGE_FAULTS * 2 * (kind not in ("pages", "export")))
                before = db.run(f"select id, value from {kind} order by 1, 2")
                world.change(kind, number)
                states, running = [before, world.expected(kind)], []
                if fault == "two at once":
                    fired.update([fault])
                    running.append(start(kind))
                else:
                    arm(fault, kind, running)
                running.append(start(kind))
                for process in running:
                    process.join(120)
                    assert process.exitcode in ((0,) if fault == "two at once" else (0, child.OUTAGE, -9)), (
                        number,
                        kind,
                        fault,
                    )
                to_database.trap = to_storage.trap = None
                if fault == "restart":
                    postgres.stop(crash=True), postgres.start()

                assert db.run(f"select id, value from {kind} order by 1, 2") in [*states, world.expected(kind)], (
                    "Half a load"
                )
                (retry := start(kind)).join(120)
                assert retry.exitcode == 0, (number, kind, fault)
                assert db.run(f"select id, value from {kind} order by 1, 2") == world.expected(kind), (
                    number,
                    kind,
                    fault,
                )

        for kind in TABLES:
            assert_ledger_agrees(db, kind)
    print(dict(fired))
    assert set(fired) == {*DATABASE_FAULTS, *STORAGE_FAULTS}


def assert_ledger_agrees(db, table):
    loads = f"bookshop_meta.loads where table_name = 'public.{table}' and outcome = 'success'"
    assert db.one(f"select sum(inserted - deleted) from {loads}") == db.one(f"select count(*) from {table}")
    assert db.run(f"select 1 from {loads} and read <> inserted + updated + unchanged + superseded + rejected") == []
    assert db.run(f"select 1 from {table} where _load_id not in (select load_id from {loads})") == []
    stored = "select count(*) from bookshop_meta.rejects r where r.load_id = loads.load_id"
    assert db.run(f"select 1 from {loads} and rejected <> ({stored})") == []
    file_loads = f"{loads} and modified_at is not null"
    assert db.run(f"select 1 from {file_loads} group by source, etag having count(*) > 1") == []
