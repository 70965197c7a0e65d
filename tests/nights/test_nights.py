"""Random nights against the model. After each run the table equals it, or the run is red and its remedy works.

This plays 15 sequences in each kind of table. For the long form: NIGHTS=400 NIGHTS_SEED=1 ./dev test tests/nights -s
"""

import gzip
import os
import re
from collections import Counter
from contextlib import contextmanager, nullcontext, suppress
from datetime import UTC, datetime, timedelta
from itertools import count

import psycopg
import pytest
from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.postgres.ddl import parse_ddl
from tests.nights.model import Delivery, File, Model
from tests.support.bucket import Folder
from tests.support.files import as_csv, as_zip

SEQUENCES = int(os.environ.get("NIGHTS", 15))
START = datetime(2026, 1, 1, tzinfo=UTC)
PACKINGS = [bytes, gzip.compress, lambda content: as_zip({"rows.csv": content})]
ROWS = st.dictionaries(st.integers(0, 4), st.integers(0, 2), min_size=1, max_size=4).map(lambda d: tuple(d.items()))
RESTORES = ["truncate {0}", "delete from {0}", "drop table {0}; create table {0} (like dump including all)"]
PICK = st.integers(0, 99)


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


class Nights(RuleBasedStateMachine):
    def __init__(self, db, stack, mode, has_load_id, tally):
        super().__init__()
        self.db, self.s3, self.model, self.has_load_id, self.tally = db, Folder(stack), Model(mode), has_load_id, tally
        self.numbers, self.contents = count(1), {}
        self.table = f"t{self.s3.prefix[-9:-1]}"
        self.options = {"snapshot": mode == "snapshot", "max_deleted": 1, "on_change": "replace"}
        self.skip, self.dump, self.is_ordinary = [], None, True
        key, stamp = "" if mode == "append" else " primary key", ", _load_id bigint" * has_load_id
        self.columns = f"id integer{key}, value integer check (value < 9), day date{stamp}"
        db.run(f"create table {self.table} ({self.columns})")

    def teardown(self):
        self.db.run(f"drop table if exists {self.table}, dump")
        for name in self.model.files:
            self.s3.delete(name)

    def put(self, name, delivery, pack=bytes, *, days_late=0):
        modified = START + timedelta(hours=next(self.numbers)) - timedelta(days=days_late, minutes=days_late)
        # The title tells apart two deliveries that happen to have the same rows.
        title = self.contents.setdefault(delivery, f"Delivery {len(self.contents)}")
        rows = [(title,), ("id", "value", "day"), *((*row, "2026-01-01") for row in delivery.rows)]
        self.s3.put(name, pack(as_csv(rows).encode()), modified)
        self.model.files[name] = File(delivery, modified)

    def pick(self, number, *, seen=False):
        names = [name for name, file in sorted(self.model.files.items()) if file.delivery.age or not seen]
        return names[number % len(names)] if names else None

    @rule(rows=ROWS, pack=st.sampled_from(PACKINGS))
    def send(self, rows, pack):
        self.put(f"f{next(self.numbers)}.csv", Delivery(rows), pack)

    @rule(rows=ROWS)
    def send_and_run(self, rows):
        self.send(rows, bytes)
        self.run()

    @rule(rows=ROWS, days=st.integers(1, 2))
    def arrive_late(self, rows, days):
        self.put(f"f{next(self.numbers)}.csv", Delivery(rows), days_late=days)

    @rule(which=PICK, pack=st.sampled_from(PACKINGS))
    def resend(self, which, pack):
        if name := self.pick(which):
            self.put(name, self.model.files[name].delivery, pack)

    @rule(which=PICK, pack=st.sampled_from(PACKINGS))
    def move(self, which, pack):
        if (name := self.pick(which)) and "/" not in name:
            self.s3.delete(name)
            self.put(f"archive/{name}", self.model.files.pop(name).delivery, pack)

    @precondition(lambda self: self.has_load_id or self.model.mode != "append")
    @rule(which=PICK, rows=ROWS)
    def correct(self, which, rows):
        # A file that was moved and changed between two runs cannot be told from a new one.
        if (name := self.pick(which)) and (name in self.model.last_seen or not self.model.files[name].delivery.age):
            self.put(name, Delivery(rows))

    @rule(which=PICK, choice=st.sampled_from(["skip", "load", "accept"]))
    def repeat_under_a_new_name(self, which, choice):
        self.run()
        name = self.pick(which)
        if not name or (original := self.model.files[name].delivery) not in self.model.standing:
            return
        self.put(copy := f"f{next(self.numbers)}.csv", twin := Delivery(original.rows))
        self.contents[twin] = self.contents[original]
        self.put(copy, twin)
        twin.age = self.model.files[copy].modified, copy
        changes = self.model.table(self.model.standing | {twin}) != self.model.table()
        if changes and self.model.mode != "append":
            with pytest.raises(Refusal, match="on_repeat=") as caught:
                self.load()
            if choice == "accept":
                self.db.accept(caught.value.load_id)
            self.load(on_repeat=None if choice == "accept" else choice)
        if self.model.mode == "append" or (changes and choice == "skip"):
            self.model.files[copy].delivery = original
        self.run()
        self.s3.delete(copy)
        del self.model.files[copy]

    @rule(which=PICK)
    def remove(self, which):
        if name := self.pick(which):
            self.s3.delete(name)
            del self.model.files[name]

    @rule(option=st.sampled_from([{"pattern": "*.csv"}, {"pattern": "f*"}, {"decimal": ","}, {"max_rejected": 3}]))
    def change_an_option(self, option):
        self.options |= option

    @rule()
    def edit_the_table_file(self):
        self.run()
        self.columns += f", added_{next(self.numbers)} text"
        self.dump = None
        self.run()

    @rule(rows=ROWS)
    def reject_a_row_and_then_relax_the_check(self, rows):
        self.run()
        limit = int(re.search(r"value < (\d+)", self.columns)[1])
        self.send((*rows, (5, limit)), bytes)
        assert self.load(max_rejected=1).rejected == 1
        self.columns, self.dump = self.columns.replace(f"< {limit}", f"< {limit + 1}"), None
        self.tally["retries"] += 1
        self.run()

    @precondition(lambda self: self.has_load_id)
    @rule(wrong=ROWS, later=st.lists(ROWS, max_size=2), statements=st.integers(0, 30))
    def undo_a_wrong_file(self, wrong, later, statements):
        self.run()
        before = self.rows()
        self.put(name := f"f{next(self.numbers)}.csv", Delivery(wrong))
        [load_id] = self.load().load_ids
        for rows in later:
            self.send(rows, bytes)
            self.load()
        after, is_undone = self.rows(), False
        with killed_after(statements):
            self.db.undo(load_id)
            is_undone = True
        if not is_undone:
            assert self.rows() == after
            self.db.undo(load_id)
        assert self.rows() == before
        # The file stays in the store, where the model no longer sees it.
        del self.model.files[name]
        self.tally["undos"] += 1
        self.run()
        self.s3.delete(name)

    @rule()
    def rename_the_table(self):
        self.run()
        self.db.run(f"alter table {self.table} rename to {self.table}x")
        self.table += "x"
        self.run()

    @rule()
    def truncate(self):
        self.db.run(f"truncate {self.table}")
        self.model.standing, self.dump = set(), None
        self.run()

    @rule()
    def take_a_dump(self):
        self.db.run(f"drop table if exists dump; create table dump (like {self.table} including all)")
        self.db.run(f"insert into dump table {self.table}")
        self.dump = set(self.model.standing)

    @precondition(lambda self: self.dump is not None)
    @rule(way=st.sampled_from(RESTORES))
    def restore(self, way):
        self.db.run(f"{way.format(self.table)}; insert into {self.table} table dump")
        withdrawn = {each for each in self.dump if each.is_withdrawn}
        self.is_ordinary = self.model.standing - self.dump <= self.model.listed and not withdrawn
        if self.is_ordinary:
            self.model.standing = set(self.dump)
            return self.run()
        # Some of what was lost cannot be had again. Unless that made no difference, the run must say so.
        self.model.run()
        with suppress(Refusal):
            self.load()
            if self.dump:
                assert self.rows() == self.model.table()
        return self.truncate()

    @rule(statements=st.integers(0, 70))
    def run_and_be_killed(self, statements):
        with killed_after(statements):
            self.load()
        self.run()

    @precondition(lambda self: self.has_load_id or self.model.mode != "append")
    @rule()
    def reload(self):
        self.run()
        with suppress(Refusal) if self.model.standing - self.model.listed else nullcontext():
            self.load(reload=True)
        if self.model.mode == "snapshot" and self.model.listed:
            self.model.standing = set(self.model.listed)
            self.dump = None
        self.run()

    @rule()
    def run(self):
        self.model.run()
        self.tally["runs"] += 1
        try:
            self.load()
        except Refusal as refusal:
            self.tally["red runs"] += 1
            self.follow_the_remedy(refusal)
        assert self.rows() == self.model.table()

    def follow_the_remedy(self, refusal):
        text = str(refusal).replace(self.s3.bucket.url(self.s3.prefix), "")
        names = re.findall(r"(\S+) is older than a file already merged.*list it in skip=", text)
        assert names, text
        for name in names:
            late = self.model.files.pop(name).delivery
            self.s3.delete(name)
            self.skip.append(name)
            assert any(each.age > late.age for each in self.model.standing - self.model.listed), "It could have loaded"
            self.model.standing.discard(late)
        self.load()

    def load(self, **options):
        table = parse_ddl("t.sql", f"create table if not exists {self.table} ({self.columns})")
        return self.s3.load(self.db, table=table, skip=self.skip, **self.options | options)

    def rows(self):
        return self.db.run(f"select id, value from {self.table} order by 1, 2")


@pytest.mark.parametrize("has_load_id", [True, False], ids=["load_id", "plain"])
@pytest.mark.parametrize("mode", ["merge", "append", "snapshot"])
def test_after_each_night_the_table_is_right_or_the_task_is_red(db, stack, mode, has_load_id):
    tally = Counter()
    machine = seed(os.environ.get("NIGHTS_SEED", "bookshop"))(lambda: Nights(db, stack, mode, has_load_id, tally))
    # Shrinking would replay thousands of loads. A failure prints its steps as they were.
    run_state_machine_as_test(
        machine, settings=settings(max_examples=SEQUENCES, stateful_step_count=25, phases=[Phase.generate])
    )
    print(f"\n{mode}: {SEQUENCES} sequences, {dict(tally)}")
    assert tally["runs"] > SEQUENCES
