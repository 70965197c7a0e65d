"""What a shop and people do to a table that an API feeds, with versions, children and deletions."""

from datetime import timedelta

from hypothesis import strategies as st
from hypothesis.stateful import precondition, rule

from bookshop_ingest.postgres.ddl import parse_ddl
from tests.nights import model
from tests.nights.base import KEYS, PICK, Nights, pick
from tests.support.shop import START

LINES = st.dictionaries(st.sampled_from("abc"), st.integers(1, 2), max_size=3)


class ApiNights(Nights):
    """The shop's history is a delivery for each change.

    :param lists_deletions: otherwise a deleted record is just no longer listed, and each read is a snapshot
    """

    def __init__(self, db, tally, shop, *, lists_deletions):
        super().__init__(db, tally, "id integer primary key, value integer, updated_at timestamptz, _load_id bigint")
        self.shop, self.lists_deletions, self.endpoint = shop, lists_deletions, "items"
        self.lines = f"{self.table}_lines"
        self.options = {"children": {"lines": self.lines}, "max_rejected": 99, "max_deleted": 1}
        self.options |= (
            {"deleted_path": "gone"} if lists_deletions else {"snapshot": True, "full_read_every": timedelta()}
        )
        # The oldest record never changes, as a snapshot spares rows that are older than all that it lists.
        self.records, self.changes, self.touched = {}, [], set()
        self.change(99, 0, {"a": 1})
        db.run(self.table_file.sql)
        lines = f"id integer references {self.table}, sku text, qty integer, primary key (id, sku)"
        db.run(parse_ddl("lines.sql", f"create table {self.lines} ({lines})").sql)
        self.load()

    def load(self, **options):
        return self.shop.load(self.db, self.endpoint, table=self.table_file, **self.options | options)

    def check(self):
        """A row that a person has touched, or whose record does not fit, is checked by the rule that did that."""
        open_keys = self.touched | {key for key, record in self.records.items() if not self.fits(record)}
        rows = [row for row in model.merged(self.changes, lambda row: True) if row["id"] not in open_keys]
        others = f"id <> all('{{{','.join(map(str, open_keys))}}}'::integer[])"
        assert self.db.rows("id, value", f"{self.table} where {others}") == sorted((r["id"], r["value"]) for r in rows)
        lines = sorted((row["id"], line["sku"], line["qty"]) for row in rows for line in row["lines"])
        assert sorted(self.db.rows("id, sku, qty", f"{self.lines} where {others}")) == lines

    def answer(self, refusal):
        if "--restored" in str(refusal):
            return super().answer(refusal)
        assert "also holds rows from" in str(refusal)
        return self.db.accept(refusal.load_id)

    def publish(self, record):
        record |= {"updated_at": START + timedelta(hours=3 * next(self.numbers))}
        self.changes.append(model.Delivery([record], record["updated_at"]))
        self.records[record["id"]] = record
        self.touched.discard(record["id"])
        self.shop.stock(each for each in self.records.values() if self.lists_deletions or not each["gone"])

    @rule(key=KEYS, value=st.integers(0, 2), lines=LINES)
    def change(self, key, value, lines):
        self.publish(
            {"id": key, "value": value, "gone": False, "lines": [{"sku": s, "qty": q} for s, q in lines.items()]}
        )

    @rule(key=KEYS, value=st.integers(0, 2), lines=LINES)
    def change_and_run(self, key, value, lines):
        self.change(key, value, lines)
        self.run()

    @rule(key=KEYS)
    def delete(self, key):
        self.publish({"id": key, "gone": True})

    @rule(key=KEYS, lines=LINES)
    def send_a_bad_record(self, key, lines):
        self.change_and_run(key, self.limit, lines)

    @rule()
    def widen(self):
        self.run()
        self.limit, self.dump = self.limit + 1, None
        self.run()

    @rule(limit=st.integers(100, 102))
    def edit_the_feed(self, limit):
        self.endpoint = f"items?limit={limit}"

    @rule(key=KEYS, value=st.none() | st.integers(0, 2))
    def overlap_a_backfill_and_the_nightly_run(self, key, value):
        def overtaken(client, since, until):
            yield from client.get("items")["data"]
            self.delete(key) if value is None else self.change(key, value, {"c": 2})
            self.run()

        self.run()
        self.load(since=START, records=overtaken)
        self.check()

    @precondition(lambda self: self.lists_deletions)
    @rule(key=KEYS, is_purged=st.booleans())
    def touch_an_old_row_by_hand(self, key, is_purged):
        self.change_and_run(99 + key % 2 + 1, 0, {})
        self.run()
        purge = f"delete from {self.lines} where id = {key}; delete from {self.table} where id = {key}"
        self.db.run(purge if is_purged else f"update {self.table} set value = -1 where id = {key}")
        self.touched.add(key)
        self.may_have_changed = True
        touched = self.db.rows("id, value", f"{self.table} where id = {key}")
        self.run()
        assert self.db.rows("id, value", f"{self.table} where id = {key}") == touched

    @rule(which=PICK, statements=st.integers(0, 40))
    def undo_a_load(self, which, statements):
        self.run()
        loads = self.db.rows("load_id", f"bookshop_meta.live_loads where table_name = 'public.{self.table}'")
        if loads and self.undo(pick(which, loads[::-1])[0], statements):
            # The next read brings the records again, but knows of no deletion beyond what it lists.
            self.run()

    @rule()
    def truncate(self):
        self.db.run(f"truncate {self.table} cascade")
        self.touched, self.dump = set(), None
        self.run()

    @precondition(lambda self: not self.touched)
    @rule()
    def take_a_dump(self):
        self.run()
        self.db.run(f"""
            drop table if exists dump, dump_lines;
            create table dump as table {self.table}; create table dump_lines as table {self.lines}
        """)
        self.dump = True

    @precondition(lambda self: self.dump and not self.touched)
    @rule(only_the_lines=st.booleans())
    def restore(self, only_the_lines):
        self.run()
        if not only_the_lines:
            self.db.run(f"truncate {self.table} cascade; insert into {self.table} table dump")
        of_known_parents = f"select * from dump_lines where id in (select id from {self.table})"
        self.db.run(f"truncate {self.lines}; insert into {self.lines} {of_known_parents}")
        self.may_have_changed = True
        self.run_after_a_restore()
