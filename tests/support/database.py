import os
import subprocess
from itertools import count

import pytest

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.common.options import Options
from bookshop_ingest.common.receipt import COUNTS
from bookshop_ingest.feeds.api import load_records
from bookshop_ingest.feeds.files import load_file
from bookshop_ingest.ledger.entries import Feed, Task
from bookshop_ingest.load.destination import Destination
from bookshop_ingest.load.run import open_run
from bookshop_ingest.postgres.connection import Connection
from bookshop_ingest.postgres.database import Warehouse, libpq_environment
from bookshop_ingest.repairs.accept import accept
from bookshop_ingest.repairs.erase import erase, erase_person
from bookshop_ingest.repairs.undo import undo
from bookshop_ingest.sources.files.stores import LocalFiles
from bookshop_local import packages
from tests.support import spare_ledger


class Database:
    """A warehouse, and short ways to load its table `t`."""

    def __init__(self, parameters, folder=None):
        self.parameters = parameters
        self.folder = folder
        self._clock = count(1_795_000_000)

    def connect(self, **options):
        return Connection.connect(**self.parameters, prepare_threshold=None, **options)

    def run(self, sql, parameters=None):
        with self.connect(autocommit=True) as connection:
            cursor = connection.execute(sql, parameters)
            return cursor.fetchall() if cursor.description else None

    def one(self, sql, parameters=None):
        [(value,)] = self.run(sql, parameters)
        return value

    def reset(self):
        with self.connect(autocommit=True) as connection:
            connection.execute("drop schema if exists raw, staging, marts, public cascade; create schema public")
            spare_ledger.put_aside(connection)
            connection.execute("drop schema if exists bookshop_meta cascade")

    def create(self, columns, before=""):
        with self.connect(autocommit=True) as connection:
            spare_ledger.ensure_ledger(connection)
            connection.execute(f"drop table if exists t; {before}; create table t ({columns})")

    def rows(self, columns="*", table="t"):
        return self.run(f"select {columns} from {table} order by 1")

    def rejects(self):
        """Those of the last load."""
        return self.run(
            "select row_number, column_name, value, reason from bookshop_meta.rejects "
            "where load_id = (select max(load_id) from bookshop_meta.loads) order by 1"
        )

    def destination(self, table="t", *, dry_run=False, task=None, **options):
        return Destination(Warehouse(self.parameters), table, Options(**options), task or Task(), dry_run)

    def write(self, content, name=None):
        """A file that is newer than all before it."""
        moment = next(self._clock)
        path = self.folder / (name or f"file-{moment}.csv")
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        os.utime(path, (moment, moment))
        return path

    def load(self, content, *, name=None, table="t", pattern="*", **options):
        path = content if isinstance(content, os.PathLike) else self.write(content, name)
        return load_file(self.destination(table, **options), "", LocalFiles(), str(path), pattern=pattern)

    def load_records(self, records, table="t", **options):
        with open_run(self.destination(table, **options), Feed("shop", "records")) as run:
            load_records(run, records)
        return run.report.receipt

    def undo(self, load_id, *, dry_run=False):
        return undo(Warehouse(self.parameters), load_id, is_dry_run=dry_run)

    def erase(self, column, value, table="t", *, dry_run=False):
        return str(erase(Warehouse(self.parameters), table, column, value, is_dry_run=dry_run))

    def erase_person(self, value, *, dry_run=False):
        return erase_person(Warehouse(self.parameters), value, is_dry_run=dry_run)

    def accept(self, load_id, **answer):
        return accept(Warehouse(self.parameters), load_id, **answer)

    def refusal(self, content, **options):
        """The refusal of a file, which must leave `t` as it was."""
        before = self.run("select t::text from t order by 1")
        with pytest.raises(Refusal) as caught:
            self.load(content, **options)
        assert self.run("select t::text from t order by 1") == before
        return caught.value


def counts(receipt):
    """A receipt's counts other than `read`, without the zeros."""
    assert receipt.balances
    return {name: getattr(receipt, name) for name in COUNTS[1:] if getattr(receipt, name)}


def found_in_a_dump(stack, *texts):
    """Those of the texts that a dump of the whole warehouse has, in any letter case."""
    environment = libpq_environment(stack.warehouse | {"dbname": "pooled"})
    dump = subprocess.run([packages.postgres_bin() / "pg_dump"], env=environment, capture_output=True, check=True)
    return [text for text in texts if text.lower() in dump.stdout.decode().lower()]
