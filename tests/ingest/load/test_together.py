"""Small files that share a transaction, and large ones that load while they arrive."""

import threading
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bookshop_ingest.common.errors import Outage, Refusal
from bookshop_ingest.feeds import files as file_feeds
from bookshop_ingest.sources.files.s3 import Bucket
from tests.support.bucket import Folder

KEYED = "id integer primary key, price numeric(6, 2) check (price < 900), note text, _load_id bigint"
LEDGER = """
    select regexp_replace(source, '.*/', ''), outcome, read, inserted, updated, unchanged, superseded, rejected,
           columns, is_sized, witness - 'hashes', ends_with_line_end, cardinality(notes)
    from bookshop_meta.loads order by load_id
"""


def count_transactions(db):
    """From now on, note each transaction that records a load."""
    db.run("""
        create table transactions (transaction xid8);
        create function note_transaction() returns trigger language plpgsql
        as 'begin insert into transactions values (pg_current_xact_id()); return null; end';
        create trigger noted after insert on bookshop_meta.loads execute function note_transaction()
    """)


def transactions(db):
    return db.one("select count(distinct transaction) from transactions")


def test_new_files_share_transactions_and_each_keeps_its_receipt_and_can_be_undone(db, s3):
    db.create(KEYED)
    count_transactions(db)
    for number in range(60):
        s3.put(f"{number:02d}.csv", f"id,price\n{2 * number},1\n{2 * number + 1},2\n")
    receipt = s3.load(db)
    assert (receipt.inserted, len(receipt.load_ids), transactions(db)) == (120, 60, 2)
    assert db.rows("_load_id, count(*)", "t group by 1") == [(load_id, 2) for load_id in receipt.load_ids]
    assert s3.load(db).load_ids == ()
    db.undo(receipt.load_ids[57])
    assert (s3.load(db).inserted, db.one("select count(*) from t")) == (0, 118)


def test_files_with_rejects_late_files_and_reloads_share_transactions_too(db, s3):
    db.create(KEYED)
    s3.put("2025-01-31.csv", "id,price\n0,31\n")
    s3.load(db)
    count_transactions(db)
    for day in range(1, 11):
        s3.put(f"2025-01-{day:02d}.csv", f"id,price\n0,{day}\n{day},1\n{100 + day},x\n")
    receipt = s3.load(db, max_rejected=1)
    assert (receipt.inserted, receipt.superseded, receipt.rejected, transactions(db)) == (10, 10, 10, 1)
    assert (len(s3.load(db, max_rejected=1, reload=True).load_ids), transactions(db)) == (11, 2)
    assert db.one("select price from t where id = 0") == 31


@pytest.mark.parametrize("key", ["", "primary key"])
@pytest.mark.parametrize("load_id", ["", ", _load_id bigint"])
def test_rows_that_were_lost_from_the_middle_of_a_shared_transaction_on_load_again(db, s3, key, load_id):
    db.create(f"id integer {key}, price integer{load_id}")
    for number in range(6):
        s3.put(f"{number}.csv", f"id,price\n{number},1\n")
    s3.load(db)
    db.run("delete from t where id > 3")
    s3.load_after_a_restore(db)
    assert db.rows("id") == [(number,) for number in range(6)]


@pytest.mark.parametrize("load_id", ["", ", _load_id bigint"])
def test_updates_that_a_restore_took_from_a_shared_transaction_load_again(db, s3, load_id):
    db.create(f"id integer primary key, price integer{load_id}")
    s3.put("0.csv", "id,price\n1,1\n2,1\n3,1\n")
    s3.load(db)
    db.run("create table backup as table t")
    for number in (1, 2, 3):
        s3.put(f"{number}.csv", f"id,price\n{number},{number + 1}\n")
    s3.put("4.csv", "id,price\n3,4\n1,2\n")
    receipt = s3.load(db)
    assert (receipt.updated, receipt.unchanged) == (3, 2)
    db.run("truncate t; insert into t table backup")
    s3.load_after_a_restore(db)
    assert db.rows("id, price") == [(1, 2), (2, 3), (3, 4)]


def test_files_that_change_one_row_in_turn_share_a_transaction_and_each_can_be_undone(db, s3):
    db.create(KEYED)
    count_transactions(db)
    for number in range(4):
        s3.put(f"{number}.csv", f"id,price\n1,{number}\n")
    receipt = s3.load(db)
    assert (receipt.inserted, receipt.updated, transactions(db), db.rows("price")) == (1, 3, 1, [(3,)])
    for load_id, price in [(receipt.load_ids[3], 2), (receipt.load_ids[2], 1)]:
        db.undo(load_id)
        assert db.rows("price") == [(price,)]


PRICES = st.sampled_from(["1", "2", "3"] * 4 + ["2.50", "2,50", "x", "950"])
FILES = st.tuples(
    st.sampled_from(["id;price;updated_at"] * 4 + ["id;price;updated_at;note"]),
    st.lists(st.tuples(st.integers(0, 8), PRICES, st.integers(1, 3)), max_size=2),
)
TABLES = st.sampled_from(
    [
        KEYED,
        KEYED.replace(" primary key", ""),
        KEYED.replace("_load_id bigint", "updated_at date"),
        f"{KEYED}, updated_at date, _deleted_at timestamptz, _extra jsonb",
    ]
)


def assert_same_when_loaded_singly(outcome):
    shared = outcome()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(file_feeds, "MOST_FILES", 1)
        assert shared == outcome()


PLAIN = "id integer primary key, note text"
PARTITIONED = f"{PLAIN}, _load_id bigint) partition by range (id"
PARTITIONS = """
    create table t1 partition of t for values from (0) to (10);
    create table t2 partition of t for values from (10) to (20)
"""
UPDATES = [["1,a 2,a 3,a 4,a"], ["1,b", "2,c 3,c 4,c"]]
# A list is a run with these new files, and a text is what someone does to the table between runs.
HISTORIES = {
    "rows are edited": (PLAIN, [*UPDATES, "update t set note = 'mended' where id in (1, 2, 4)", []]),
    "updated rows are deleted": (PLAIN, [*UPDATES, "delete from t where id in (2, 4)", []]),
    "new rows are deleted": (PLAIN, [["1,b", "2,c 3,c 4,c"], "delete from t where id in (2, 4)", []]),
    "the table is rewritten": (PLAIN, [*UPDATES, "update t set note = 'mended' where id = 1", "vacuum full t", []]),
    "a partition is emptied": (PARTITIONED, [PARTITIONS, ["1,a", "11,a"], "truncate t2", []]),
    "a later file mends a clash": (f"{PLAIN} unique deferrable initially deferred", [["1,a 2,b"], ["1,b", "2,a"]]),
}


@pytest.mark.parametrize(("table", "steps"), HISTORIES.values(), ids=HISTORIES)
def test_a_history_ends_as_it_would_with_single_loads(db, stack, table, steps):
    def outcome():
        db.reset()
        db.create(table)
        folder, counts = Folder(stack), []
        for night, step in enumerate(steps):
            if isinstance(step, str):
                db.run(step)
                continue
            for number, rows in enumerate(step):
                folder.put(f"{night}-{number}.csv", "\n".join(["id,note", *rows.split(), ""]))
            with suppress(Refusal):
                receipt = folder.load(db)
                counts.append((night, receipt.inserted, receipt.updated, receipt.unchanged))
        return db.rows("id, note"), counts

    assert_same_when_loaded_singly(outcome)


@settings(max_examples=15)
@given(TABLES, st.lists(st.lists(FILES, min_size=2, max_size=6), min_size=1, max_size=2))
def test_sharing_gives_just_what_single_loads_give(db, stack, table, nights):
    def outcome():
        db.reset()
        db.create(table)
        folder, refusals = Folder(stack), []
        for night, files in enumerate(nights):
            for number, (header, rows) in enumerate(files):
                lines = [f"{key};{price};2026-01-0{day}" + ";a" * header.endswith("note") for key, price, day in rows]
                folder.put(f"{night}-{number}.csv", "\n".join([header, *lines, ""]))
            try:
                folder.load(db, max_rejected=1)
            except Refusal:
                refusals.append(night)
        open_rejects = db.rows("raw::text", "bookshop_meta.open_rejects")
        rows = db.rows("(to_jsonb(t) - '_load_id')::text")
        kept = db.run("select json_array_length(rows) from bookshop_meta.kept_rows order by load_id")
        return rows, db.run(LEDGER), kept, open_rejects, refusals

    assert_same_when_loaded_singly(outcome)


def test_a_file_that_cannot_be_fetched_ahead_fails_in_its_own_turn(db, s3, monkeypatch):
    def download(bucket, key, etag):
        if key.endswith("2.csv"):
            raise Refusal(f"{key} is archived")
        yield from usual(bucket, key, etag)

    usual = Bucket._download
    monkeypatch.setattr(Bucket, "_download", download)
    db.create(KEYED)
    for number in range(5):
        s3.put(f"{number}.csv", f"id,price\n{number},1\n")
    with pytest.raises(Refusal, match=r"2\.csv is archived"):
        s3.load(db)
    assert db.rows("id") == [(0,), (1,), (3,), (4,)]


@pytest.mark.parametrize("ending", ["whole", "broken", "short"])
def test_a_large_file_loads_while_it_arrives_and_counts_only_if_it_came_whole(db, s3, monkeypatch, ending):
    content = ("id,note\n" + "".join(f"{number},{'x' * 90}\n" for number in range(120_000))).encode()
    copying = "select count(*) from pg_stat_progress_copy where tuples_processed > 0"

    def download(bucket, key, etag):
        yield content[:-1_000]
        assert any(db.one(copying) or threading.Event().wait(0.05) for _ in range(400)), "No row was sent meanwhile"
        if ending != "short":
            yield content[-1_000:]
        if ending == "broken":
            raise Outage("The checksum is wrong")

    monkeypatch.setattr(Bucket, "_download", download)
    db.create(KEYED)
    s3.put("large.csv", content)
    if ending == "whole":
        assert s3.load(db).inserted == 120_000
    else:
        with pytest.raises(Outage):
            s3.load(db)
        assert db.rows() == []
