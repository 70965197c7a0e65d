"""What partners and people do to a table that files feed."""

import gzip
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import partial

from hypothesis import strategies as st
from hypothesis.stateful import precondition, rule

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.common.questions import Question
from tests.nights import model
from tests.nights.base import KEYS, PICK, Nights, pick
from tests.support.bucket import load_from
from tests.support.files import as_csv, as_zip
from tests.support.memory_store import Store

START = datetime(2026, 2, 1, tzinfo=UTC)
PACKINGS = st.sampled_from([bytes, gzip.compress, lambda content: as_zip({"rows.csv": content})])
VALUES = st.dictionaries(KEYS, st.integers(0, 2), min_size=1, max_size=4)
DAYS = st.none() | st.integers(1, 6)
RESTORES = ["truncate {0}", "delete from {0}", "drop table {0}; create table {0} (like dump including all)"]
SETTINGS = [{"pattern": "*.csv*"}, {"pattern": "*s*"}, {"decimal": ","}, {"batch_rows": 1}]


class FileNights(Nights):
    """
    :param kind: merge, snapshot, replace_by or append
    :param has_key: the table has one, though its kind needs none
    :param feeds: for each feed's folder, the columns that it fills beside the key
    """

    def __init__(self, db, tally, kind, *, has_load_id=True, has_key=False, feeds=None):
        self.kind, self.has_load_id, self.feeds = kind, has_load_id, feeds or {"a/": ["value"]}
        # Two feeds that have no column in common must not share this one either.
        self.has_people = len(self.feeds) == 1
        self.is_keyed = kind in ("merge", "snapshot")
        self.has_key, key = has_key, "primary key" * (self.is_keyed or has_key)
        columns = f"id integer {key}, value integer, stock integer, version integer, day date, email text"
        super().__init__(db, tally, columns + ", _load_id bigint" * has_load_id)
        self.options = {"max_rejected": 99, "max_deleted": 1, "personal": ["email"]} | {
            "merge": {"version_column": "version"},
            "snapshot": {"snapshot": True},
            "replace_by": {"replace_by": "day", "whole_range": False},
            "append": {"on_change": "replace"},
        }[kind]
        self.store, self.titles, self.resends, self.erased = Store(), {}, set(), set()
        # `seen` are all that a run has met, `taken` those since the table was last empty, and `out` the withdrawn.
        self.seen, self.taken, self.out, self.edits = [], [], set(), []
        self.load()

    # The engine and the model.

    def load(self, **options):
        listed = list(dict.fromkeys(self.store.deliveries.values()))
        self.seen += [each for each in listed if each not in self.seen]
        wanted = model.in_order([each for each in listed if each not in self.out], self.seen)
        if self.kind == "snapshot":
            wanted = [each for each in wanted[-1:] if self.standing([*self.taken, each])[-1] is each]
        for delivery in (each for each in wanted if each not in self.taken):
            if self.edits and self.kind == "merge":
                table = model.merged(self.standing(self.taken), self.fits, self.edits)
                ordered = self.standing([*self.taken, delivery])
                later = ordered[ordered.index(delivery) + 1 :]
                for edit in self.edits:
                    edit.outranked_by += [delivery] * model.is_newer_data(delivery, later, table, edit, self.fits)
            self.taken.append(delivery)
        self.load_feeds(**options)

    def load_feeds(self, **options):
        options = self.options | options
        pattern = options.pop("pattern", "*")
        for folder in self.feeds:
            load_from(self.db.destination(self.table_file, **options), self.store, folder, pattern=pattern)

    def standing(self, deliveries):
        return model.in_order([each for each in deliveries if each not in self.out], self.seen)

    def check(self):
        if self.is_keyed:
            rows = model.merged(self.standing(self.taken), self.fits, self.edits, are_snapshots=self.kind == "snapshot")
        else:
            apply = model.appended if self.kind == "append" else partial(model.replaced_by_day, has_key=self.has_key)
            rows = apply(self.standing(self.taken), self.fits)
            rows = [row for row in rows if not any(row is edit.row for edit in self.edits)]
        expected = sorted((row["id"], row.get("value"), row.get("stock")) for row in rows)
        assert self.db.run(f"select id, value, stock from {self.table} order by 1, 2") == expected
        named = self.db.run(f"select id, email from {self.table} where value >= 0")
        assert not self.has_people or all(email == self.email_of(key, self.erased) for key, email in named), named

    def email_of(self, key, erased=()):
        """A ban covers every table, so each example has people of its own."""
        return None if key % 5 in erased else f"person{key % 5}@{self.table}.example.com"

    def answer(self, refusal):
        if "--restored" in str(refusal):
            return super().answer(refusal)
        [(source, guard)] = self.db.run(
            f"select source, guard from bookshop_meta.loads where load_id = {refusal.load_id}"
        )
        self.tally[guard or "lost"] += 1
        key = self.store.key(source)
        if key in self.resends:
            return self.db.accept(refusal.load_id, skip=True)
        if "has lost the rows" in str(refusal):
            delivery = self.delivery_of(refusal.load_id)
            assert delivery not in self.store.deliveries.values(), refusal
            # With no _load_id its rows may be there after all, so only having it again gives a sure table.
            if not self.has_load_id and self.kind == "replace_by":
                return self.put(f"a/found{next(self.numbers)}/{key.rpartition('/')[2]}", delivery)
            self.out.add(delivery)
            return self.db.accept(refusal.load_id, skip=True)
        if guard == Question.OLD_DATE:
            self.out.add(self.delivery_of(refusal.load_id))
            return self.db.accept(refusal.load_id, skip=True)
        # These guards cannot know that the partner has meant what it sent.
        expected = {"snapshot": "perhaps a part", "replace_by": "other rows", "append": "perhaps a correction"}
        assert guard == expected.get(self.kind) or (guard == Question.ORDER and self.kind != "append"), refusal
        assert f"accept {refusal.load_id}" in str(refusal)
        if guard == "perhaps a correction":
            self.store.deliveries[key].corrects = None
        return self.db.accept(refusal.load_id)

    def delivery_of(self, load_id):
        query = "select arrived_at from bookshop_meta.loads join bookshop_meta.deliveries using (delivery_id)"
        arrived_at = self.db.one(f"{query} where loads.load_id = {load_id}")
        return next((each for each in self.seen if each.arrived_at == arrived_at), None)

    # What partners do.

    def rows_of(self, folder, values):
        if self.kind == "append":
            return [{"id": next(self.numbers), "value": value} for value in values.values()]
        if self.kind == "replace_by":
            return [{"id": key, "value": value, "day": f"2026-01-0{1 + key % 3}"} for key, value in values.items()]
        return [{"id": key} | dict.fromkeys(self.feeds[folder], value) for key, value in values.items()]

    def now(self):
        return START + timedelta(hours=next(self.numbers))

    def put(self, key, delivery, pack=bytes, *, dialect=None):
        # The title tells apart two deliveries that happen to have the same rows.
        title = self.titles.setdefault(delivery, (f"Delivery {len(self.titles)}", [dict(r) for r in delivery.rows]))
        rows = [[*row.values(), *[self.email_of(row["id"])] * self.has_people] for row in title[1]]
        content = as_csv(
            [[title[0]], [*title[1][0], *["email"] * self.has_people], *(rows[::-1] if dialect else rows)],
            **dialect or {},
        )
        is_new = delivery not in self.seen and key not in self.resends
        if is_new:
            delivery.arrived_at = self.now()
        self.store.put(key, pack(content.encode()), delivery.arrived_at if is_new else self.now(), delivery)

    def some_key(self, which):
        return pick(which, [key for key in sorted(self.store.stored) if key not in self.resends])

    @rule(feed=PICK, values=VALUES, day=DAYS, pack=PACKINGS)
    def send(self, feed, values, day, pack):
        folder, dated = pick(feed, list(self.feeds)), day and date(2026, 1, day)
        name = f"{folder}sales_{next(self.numbers)}{f'_{dated}' if dated else ''}.csv"
        self.put(name, model.Delivery(self.rows_of(folder, values), START, dated), pack)

    @rule(feed=PICK, values=VALUES, day=DAYS)
    def send_and_run(self, feed, values, day):
        self.send(feed, values, day, bytes)
        self.run()

    @rule(which=PICK, pack=PACKINGS)
    def upload_again(self, which, pack):
        if key := self.some_key(which):
            self.put(key, self.store.deliveries[key], pack)

    @precondition(lambda self: self.kind == "append")
    @rule(which=PICK, dialect=st.sampled_from([{"lineterminator": "\n"}, {"delimiter": ";"}]))
    def resend_saved_another_way(self, which, dialect):
        self.run()
        key = self.some_key(which)
        if key and (delivery := self.store.deliveries[key]) not in self.out:
            self.resends.add(copy := f"a/again_sales_{next(self.numbers)}.csv")
            self.put(copy, delivery, dialect=dialect)
            self.run()
            self.store.remove(copy)

    @rule(which=PICK, pack=PACKINGS, archive=st.sampled_from(["archive/{}", "archive/2026-02-01/{}", "done/{}.gz"]))
    def archive(self, which, pack, archive):
        key = self.some_key(which)
        if key and key.count("/") == 1 and self.store.deliveries[key] in self.seen:
            self.put(key[:2] + archive.format(key[2:]), self.store.remove(key), pack)

    @precondition(lambda self: self.has_load_id or self.kind != "append")
    @rule(which=PICK, values=VALUES)
    def correct(self, which, values):
        if (key := self.some_key(which)) and key.count("/") == 1:
            old = self.store.deliveries[key]
            if self.kind == "replace_by" and old.dated:
                # It would empty the days that it no longer has, which the partners' own books are the judge of.
                values = {row["id"]: 0 for row in old.rows} | values
            corrects = old if old in self.seen else old.corrects
            self.put(key, model.Delivery(self.rows_of(key[:2], values), START, old.dated, corrects))

    @rule(which=PICK)
    def remove(self, which):
        if key := self.some_key(which):
            self.store.remove(key)

    # What people do.

    @rule(setting=st.sampled_from(SETTINGS))
    def edit_the_feed(self, setting):
        self.options |= setting

    @rule(values=VALUES, bad=KEYS, day=DAYS)
    def send_a_bad_row(self, values, bad, day):
        # An erased person's reject keeps no cells, and so does not come back when the table is widened.
        if bad in self.erased or (self.erased and self.kind == "append"):
            return
        self.send_and_run(0, values | {bad: self.limit}, day)
        # Where a file replaces rows by their key, a reject keeps the value before it, which the model does not follow.
        if self.kind == "snapshot" or self.has_key:
            self.widen()

    @rule()
    def widen(self):
        self.run()
        self.limit, self.dump = self.limit + 1, None
        self.load()
        waiting = f"""
            select load_id, array_agg((raw ->> 'id')::integer) from bookshop_meta.open_rejects
            join bookshop_meta.tables using (table_id) where name = 'public.{self.table}' group by 1 order by 1
        """
        for load_id, ids in self.db.run(waiting):
            self.tally["rejects that waited"] += 1
            is_mended_by_hand = self.is_keyed and any(edit.row["id"] in ids for edit in self.edits)
            self.db.accept(load_id, skip=is_mended_by_hand)
            if is_mended_by_hand:
                delivery = self.delivery_of(load_id)
                for row in delivery.rows:
                    row["value"] = 10**6 if row["id"] in ids else row["value"]
                self.has_given_up_rejects = True
        self.run()

    has_given_up_rejects = False

    @precondition(lambda self: self.is_keyed)
    @rule(key=KEYS)
    def fix_a_row_by_hand(self, key):
        self.run()
        value = -next(self.numbers)
        [stored] = self.db.run(f"""
            insert into {self.table} as t (id, value) values ({key}, {value})
            on conflict (id) do update set value = excluded.value returning id, value, stock, version
        """)
        row = {
            name: cell
            for name, cell in zip(("id", "value", "stock", "version"), stored, strict=True)
            if cell is not None
        }
        self.edits.append(model.Edit(row, "value", list(self.taken)))
        self.may_have_changed = True

    @precondition(lambda self: self.kind != "replace_by")
    @rule(which=PICK)
    def purge_a_row(self, which):
        self.run()
        if len(ids := [key for (key,) in self.db.rows("id", self.table)]) > 1:
            self.db.run(f"delete from {self.table} where id = {(key := pick(which, ids))}")
            sent = (row for delivery in self.taken for row in delivery.rows if row["id"] == key)
            self.edits.append(model.Edit({"id": key} if self.is_keyed else next(sent), None, list(self.taken)))
            self.may_have_changed = True

    @rule(key=KEYS)
    def erase_a_person(self, key):
        """A row's person goes by its key, so the model need only know who is erased. Her rejects load first."""
        self.widen()
        self.db.erase_person(self.email_of(key))
        self.erased.add(key)
        self.tally["erasures"] += 1
        self.check()

    @precondition(lambda self: self.has_load_id)
    @rule(which=PICK, statements=st.integers(0, 40))
    def undo_a_load(self, which, statements):
        self.run()
        first_loads = self.db.run(f"""
            select min(load_id) from bookshop_meta.live_loads
            where table_name = 'public.{self.table}' and delivery_id is not null group by delivery_id order by 1 desc
        """)
        if first_loads and self.undo(load_id := pick(which, first_loads)[0], statements):
            self.out.add(undone := self.delivery_of(load_id))
            model.leave_edited_rows_whole(undone, self.edits, self.fits)
            self.check_after_an_undo()
            if not self.db.rows("id", self.table):
                self.may_have_changed = True
            self.run()

    def check_after_an_undo(self):
        """The table is right at once. Only a snapshot that the undone one had passed over may still have to load."""
        if self.kind != "snapshot":
            self.check()

    def check_refusal_of_undo(self, text):
        if "whole rows" in text:
            assert len({tuple(columns) for columns in self.feeds.values()}) > 1, text
        else:
            super().check_refusal_of_undo(text)

    @rule()
    def truncate(self):
        self.run()
        if not self.has_given_up_rejects and self.db.rows("id", self.table):
            self.start_from_empty()

    def start_from_empty(self):
        self.db.run(f"truncate {self.table}")
        self.out |= self.corrected()
        self.taken, self.edits, self.dump = [], [], None
        self.run()

    def corrected(self):
        kept = [] if self.kind != "append" else self.standing(self.taken)
        rows = model.appended(kept, lambda row: True)
        return {each for each in kept if not any(row is each.rows[0] for row in rows)}

    @precondition(lambda self: not self.edits)
    @rule()
    def take_a_dump(self):
        self.run()
        self.db.run(f"drop table if exists dump; create table dump (like {self.table} including all)")
        self.db.run(f"insert into dump table {self.table}")
        self.dump = True if self.db.rows("id", "dump") else None

    @precondition(lambda self: self.dump and not self.has_given_up_rejects)
    @rule(way=st.sampled_from(RESTORES))
    def restore(self, way):
        self.run()
        self.db.run(f"{way.format(self.table)}; insert into {self.table} table dump")
        self.edits, self.may_have_changed = [], True
        try:
            self.run_after_a_restore()
        except Refusal as refusal:
            # With neither a key nor _load_id, a load is known only by its rows' values, which an erasure has blanked.
            if not (self.erased and self.kind == "append" and "has no _load_id by which to tell" in str(refusal)):
                raise
            self.tally["restores that needed a truncate"] += 1
            self.start_from_empty()

    @precondition(lambda self: not self.edits and not self.has_given_up_rejects)
    @rule(values=st.tuples(VALUES, VALUES), day=DAYS, undone=st.none() | PICK, way=st.sampled_from(RESTORES))
    def dump_go_on_and_restore(self, values, day, undone, way):
        """Drawn one by one, these steps seldom come together."""
        self.send_and_run(0, values[0], None)
        self.take_a_dump()
        self.send_and_run(1, values[1], day)
        if undone is not None and self.has_load_id:
            self.undo_a_load(undone, 999)
        if self.dump:
            self.restore(way)

    @precondition(lambda self: (self.has_load_id or self.kind != "append") and not self.has_given_up_rejects)
    @rule()
    def reload(self):
        self.run()
        # What a reload does to a person's edits, and to a snapshot that is gone, has tests of its own.
        if not self.edits and (self.kind != "snapshot" or set(self.taken) <= set(self.store.deliveries.values())):
            self.load(reload=True)
            self.dump = None
            self.run()

    @rule(values=VALUES, day=DAYS)
    def overlap_two_runs(self, values, day):
        def load_beside_another(_):
            with suppress(Refusal):
                self.load_feeds()

        self.send(0, values, day, bytes)
        with ThreadPoolExecutor() as pool:
            list(pool.map(load_beside_another, range(2)))
        self.run()
