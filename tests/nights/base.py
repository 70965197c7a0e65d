"""What can happen to any table, whatever feeds it."""

import re
import uuid
from contextlib import contextmanager, suppress
from itertools import count

import psycopg
import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.postgres.ddl import parse_ddl

PICK = st.integers(0, 99)
KEYS = st.integers(0, 4)


class Killed(BaseException):
    pass


@contextmanager
def killed_after(statements):
    """From then on the process is as good as dead: its connection is gone, and it sends nothing more."""
    execute, sent = psycopg.Cursor.execute, count()

    def dying(cursor, *arguments, **options):
        if next(sent) >= statements:
            cursor.connection.close()
            raise Killed
        return execute(cursor, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch, suppress(Killed, Refusal):
        patch.setattr(psycopg.Cursor, "execute", dying)
        yield


def pick(number, choices):
    return choices[number % len(choices)] if choices else None


class Nights(RuleBasedStateMachine):
    """Values below `limit` fit the table, and a person enters only negative ones."""

    def __init__(self, db, tally, columns):
        super().__init__()
        self.db, self.tally, self.columns = db, tally, columns
        self.numbers, self.limit, self.dump = count(1), 3, None
        self.table = f"t{uuid.uuid4().hex[:8]}"

    def teardown(self):
        self.db.run(f"drop table if exists {self.table}, {self.table}_lines, dump, dump_lines cascade")

    @property
    def table_file(self):
        columns = f"{self.columns}, check (value < {self.limit})"
        return parse_ddl("t.sql", f"create table if not exists {self.table} ({columns})")

    def fits(self, row):
        return row.get("value", 0) < self.limit

    def load(self, **options):
        raise NotImplementedError

    def check(self):
        raise NotImplementedError

    def answer(self, refusal):
        """Give the answer that a refusal names. The only one that any table may get is about its rows."""
        assert "--restored" in str(refusal), refusal
        assert self.may_have_changed, refusal
        self.db.accept(refusal.load_id)

    may_have_changed = False

    @rule()
    def run(self):
        self.tally["runs"] += 1
        for _ in range(12):
            try:
                self.load()
                break
            except Refusal as refusal:
                self.tally["refusals"] += 1
                self.answer(refusal)
        else:
            pytest.fail("The answers did not end the refusals")
        self.check()

    @rule(statements=st.integers(0, 45))
    def run_and_be_killed(self, statements):
        with killed_after(statements):
            self.load()
        self.run()

    @rule(statement=st.sampled_from(["vacuum full {}", "create index on {} (value)"]))
    def maintain_the_table(self, statement):
        self.run()
        self.db.run(statement.format(self.table))

    @rule()
    def add_a_column(self):
        self.columns, self.dump = f"{self.columns}, added_{next(self.numbers)} text", None
        self.run()

    def run_after_a_restore(self):
        """If the first run asks why the table has changed, say that it was restored."""
        try:
            self.load()
        except Refusal as refusal:
            if "--restored" in str(refusal):
                self.tally["restores"] += 1
                self.db.accept(refusal.load_id, restored=True)
        self.run()

    def undo(self, load_id, statements):
        """Returns whether it was done. An undo that is killed or refused changes nothing."""
        before = self.db.run(f"select t::text from {self.table} t order by 1")
        with killed_after(statements):
            self.db.undo(load_id)
            self.tally["undos"] += 1
            return True
        assert self.db.run(f"select t::text from {self.table} t order by 1") == before
        try:
            self.db.undo(load_id)
        except Refusal as refusal:
            self.tally["undos refused"] += 1
            self.check_refusal_of_undo(str(refusal))
            return False
        self.tally["undos"] += 1
        return True

    def check_refusal_of_undo(self, text):
        if "may have given way" in text:
            rival = re.search(r"later load (\d+)", text)[1]
            assert self.db.one(f"select gave_way from bookshop_meta.loads where load_id = {rival}"), text
            return
        assert re.search("edited by hand", text), text
        assert self.may_have_changed, text
