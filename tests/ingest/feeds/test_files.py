"""Each file exactly once."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from bookshop_ingest.common.errors import Outage, Refusal
from bookshop_ingest.sources.files.s3 import Bucket
from tests.support.database import counts

KEYED = "id integer primary key, name text"
APPENDED = "name text, _load_id bigint"


def names(db):
    return "".join(name for (name,) in db.rows("name"))


def keyed(ids, name="a"):
    return "id,name\n" + "".join(f"{number},{name}\n" for number in ids)


def test_new_files_load_in_the_order_in_which_they_came(db, s3):
    db.create(KEYED)
    for name, content in {"z.csv": keyed([1], "old"), "a.CSV": keyed([1], "new"), "folder/": "", "a.txt": "x"}.items():
        s3.put(name, content)
    receipt = s3.load(db, pattern="*.csv")
    assert (counts(receipt), len(receipt.load_ids), names(db)) == ({"inserted": 1, "updated": 1}, 2, "new")


def test_a_loaded_file_is_skipped_without_a_download(db, s3, monkeypatch):
    db.create(KEYED)
    s3.put("a.csv", keyed([1]))
    s3.load(db)
    assert counts(s3.load(db, reload=True)) == {"unchanged": 1}
    monkeypatch.setattr(Bucket, "_download", lambda *_: pytest.fail("downloaded"))
    assert s3.load(db).notes == ("Files already loaded: 1",)


@pytest.mark.parametrize("emptying", ["truncate t", f"drop table t; create table t ({KEYED})"])
def test_an_emptied_table_loads_every_file_again(db, s3, emptying):
    db.create(KEYED)
    s3.put("a.csv", keyed([1]))
    s3.put("b.csv", keyed([1, 2], "b"))
    s3.load(db)
    db.run(emptying)
    assert (s3.load(db).read, names(db)) == (3, "bb")


def test_a_refused_file_fails_by_name_and_holds_up_no_other(db, s3):
    db.create(KEYED)
    s3.put("bad.csv", keyed(["x"]))
    s3.put("good.csv", keyed([1]))
    for _ in range(2):
        with pytest.raises(Refusal, match=r"bad\.csv"):
            s3.load(db)
    assert names(db) == "a"
    assert s3.load(db, skip=["bad.csv"]).read == 0
    s3.put("bad.csv", keyed([2], "b"))
    assert s3.load(db).inserted == 1


def test_over_a_thousand_keys_and_odd_ones_are_listed_and_load(db, s3):
    db.create(KEYED)
    for number in range(1_005):
        s3.put(f"a-{number}.txt", "")
    odd = ["with space.csv", "a+b.csv", "книги/本.csv", "100%25.csv", "q?&=#.csv"]
    for number, name in enumerate(odd):
        s3.put(name, keyed([number]))
    assert len(s3.bucket.files(s3.prefix)) == 1_010
    assert s3.load(db, pattern="*.csv").inserted == len(odd)


def test_a_file_replaced_after_its_listing_is_not_loaded_under_the_old_etag(db, s3, monkeypatch):
    db.create(KEYED)
    s3.put("a.csv", keyed([1]))
    listed = s3.bucket.files(s3.prefix)
    s3.put("a.csv", keyed([1], "b"))
    with monkeypatch.context() as patch:
        patch.setattr(Bucket, "files", lambda *_: listed)
        with pytest.raises(Outage, match="replaced"):
            s3.load(db)
    assert (s3.load(db).inserted, names(db)) == (1, "b")


def test_a_missing_bucket_or_key_is_refused(s3):
    with pytest.raises(Refusal, match="check the bucket"):
        Bucket(s3.bucket.client, "no-such-bucket").files("")
    with pytest.raises(Refusal, match="check the bucket and the key"):
        s3.bucket.file("no/such.csv")


class TestAppend:
    @pytest.fixture(autouse=True)
    def loaded(self, db, s3):
        db.create(APPENDED)
        s3.put("monday.csv", "name\na\n")
        s3.put("tuesday.csv", "name\nb\n")
        s3.load(db)

    def test_a_renamed_copy_is_skipped_with_a_note(self, db, s3):
        s3.put("monday (1).csv", "name\na\n")
        assert "has the same content as" in s3.load(db, on_repeat="skip").notes[-1]
        assert (s3.load(db).load_ids, names(db)) == ((), "ab")

    def test_new_content_under_a_loaded_name_needs_on_change(self, db, s3):
        s3.put("monday.csv", "name\nc\n")
        for options in ({}, {"reload": True}):
            with pytest.raises(Refusal, match="on_change="):
                s3.load(db, **options)
        s3.load(db, on_change="append")
        assert names(db) == "abc"

    def test_a_correction_replaces_its_rows_and_can_be_undone(self, db, s3):
        for name, table in (("c", "bc"), ("a", "ab")):
            s3.put("monday.csv", f"name\n{name}\n")
            assert (counts(s3.load(db, on_change="replace")), names(db)) == ({"inserted": 1, "deleted": 1}, table)

    def test_a_mix_up_between_two_files_costs_neither_its_rows(self, db, s3):
        s3.put("wednesday.csv", "name\na\n")
        s3.load(db, on_repeat="skip")
        s3.put("wednesday.csv", "name\nc\n")
        s3.put("tuesday.csv", "name\na\n")
        with pytest.raises(Refusal, match=r"(?s)came as a copy.*has the same rows as"):
            s3.load(db, on_change="replace")
        assert names(db) == "ab"

    def test_a_reload_never_doubles_rows(self, db, s3):
        s3.put("copy.csv", "name\na\n")
        assert (counts(s3.load(db, reload=True, on_repeat="skip")), names(db)) == ({"inserted": 2, "deleted": 2}, "ab")

    def test_replacing_needs_load_id(self, db, s3):
        db.run("alter table t drop _load_id")
        with pytest.raises(Refusal, match="_load_id"):
            s3.load(db, reload=True)
        assert names(db) == "ab"

    def test_two_tasks_at_once_append_a_file_once(self, db, s3):
        s3.put("wednesday.csv", "name\nc\n")
        with ThreadPoolExecutor() as pool:
            assert sum(receipt.inserted for receipt in pool.map(lambda _: s3.load(db), range(4))) == 1
        assert names(db) == "abc"


class TestSnapshot:
    @pytest.fixture(autouse=True)
    def loaded(self, db, s3):
        db.create("id integer primary key, name varchar(3) check (name <> 'no')")
        s3.put("0.csv", keyed([7]))
        s3.put("1.csv", keyed(range(8)))
        assert counts(s3.load(db, snapshot=True)) == {"inserted": 8}

    @pytest.mark.parametrize("keys", [["2.csv", "3.csv"], ["1.csv", "1.csv"]])
    def test_snapshots_a_b_a_all_load(self, db, s3, keys):
        s3.put(keys[0], keyed(range(2, 8), "b"))
        assert counts(s3.load(db, snapshot=True)) == {"updated": 6, "deleted": 2}
        s3.put(keys[1], keyed(range(8)))
        assert counts(s3.load(db, snapshot=True, on_repeat="load")) == {"inserted": 2, "updated": 6}

    @pytest.mark.parametrize("kept", [range(5), []])
    def test_deleting_too_much_is_refused(self, db, s3, kept):
        s3.put("2.csv", keyed(kept))
        with pytest.raises(Refusal, match="max_deleted"):
            s3.load(db, snapshot=True)
        assert s3.load(db, snapshot=True, max_deleted=1).deleted == 8 - len(kept)

    def test_a_rejected_row_keeps_its_old_version(self, db, s3):
        s3.put("2.csv", keyed(range(3, 8), "b") + "1,too long\n2,no\n")
        assert counts(s3.load(db, snapshot=True, max_rejected=2)) == {"updated": 5, "rejected": 2, "deleted": 1}
        assert names(db) == "aabbbbb"

    @pytest.mark.parametrize("line", ["x,b", "1,b,c"])
    def test_an_unreadable_key_deletes_nothing(self, db, s3, line):
        s3.put("2.csv", f"{keyed(range(2, 8))}{line}\n")
        assert counts(s3.load(db, snapshot=True, max_rejected=1)) == {"unchanged": 6, "rejected": 1}

    def test_an_older_snapshot_is_passed_over(self, db, s3):
        s3.delete("1.csv")
        assert s3.load(db, snapshot=True).notes == ("Older snapshots passed over: 1",)
        assert len(db.rows()) == 8

    def test_it_needs_a_key_and_a_table_of_its_own(self, db, s3):
        db.load_records([{"id": 50}])
        s3.put("2.csv", keyed(range(8), "b"))
        with pytest.raises(Refusal, match="also holds rows from"):
            s3.load(db, snapshot=True)
        db.create("id integer, name text")
        with pytest.raises(Refusal, match="no primary key"):
            s3.load(db, snapshot=True)


class TestAnOlderFileRetriedAfterANewerOne:
    def retry(self, db, s3, newer="1,new,2\n", **options):
        """Loads two files, of which the older is refused until rejects are tolerated."""
        s3.put("older.csv", "id,name,revision\n1,old,1\n2,b,1\nx,bad,1\n")
        s3.put("newer.csv", f"id,name,revision\n{newer}")
        with pytest.raises(Refusal):
            s3.load(db, **options)
        return s3.load(db, max_rejected=1, **options)

    @pytest.mark.parametrize(("column", "version"), [("_load_id bigint", None), ("revision integer", "revision")])
    def test_it_never_overwrites_newer_rows(self, db, s3, column, version):
        db.create(f"{KEYED}, {column}")
        assert counts(self.retry(db, s3, version_column=version)) == {"inserted": 1, "superseded": 1, "rejected": 1}
        assert db.rows("id, name") == [(1, "new"), (2, "b")]

    def test_it_gives_way_in_a_table_with_no_load_id_and_no_version(self, db, s3):
        db.create(KEYED)
        assert self.retry(db, s3).superseded == 1
        assert db.rows() == [(1, "new"), (2, "b")]

    @pytest.mark.parametrize("has_traces", [True, False])
    def test_it_gives_way_to_a_file_that_is_gone_or_is_refused_if_nothing_can_tell(self, db, s3, has_traces):
        db.create(KEYED)
        s3.put("newer.csv", keyed([1], "new"))
        s3.load(db)
        s3.delete("newer.csv")
        s3.put("older.csv", keyed([1], "old"), datetime(2025, 1, 1, tzinfo=UTC))
        if has_traces:
            assert s3.load(db).superseded == 1
        else:
            db.run("delete from bookshop_meta.traces")
            with pytest.raises(Refusal, match="is older than"):
                s3.load(db)
        assert names(db) == "new"

    def test_load_id_cannot_tell_of_a_row_that_the_newer_file_confirmed(self, db, s3):
        db.create(f"{KEYED}, _load_id bigint")
        s3.put("oldest.csv", keyed([1], "new"))
        self.retry(db, s3)
        assert db.rows("id, name") == [(1, "new"), (2, "b")]

    def test_an_equal_version_cannot_tell_but_load_id_can(self, db, s3):
        db.create(f"{KEYED}, revision integer, _load_id bigint")
        s3.put("oldest.csv", "id,name,revision\n2,typo,1\n")
        self.retry(db, s3, newer="1,new,1\n", version_column="revision")
        assert db.rows("id, name") == [(1, "new"), (2, "b")]

    def test_it_loads_where_it_meets_no_row(self, db, s3):
        db.create(KEYED)
        assert self.retry(db, s3, newer="3,c,1\n").inserted == 2

    def test_a_reload_ends_with_the_newest(self, db, s3):
        db.create(KEYED)
        s3.put("older.csv", keyed([1], "old"))
        s3.put("newer.csv", keyed([1], "new"))
        s3.load(db)
        s3.load(db, reload=True)
        assert names(db) == "new"
