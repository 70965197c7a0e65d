"""Which deliveries load, night after night."""

import errno
import gzip
from datetime import UTC, datetime, timedelta

import pytest

from bookshop_ingest.common.errors import Outage, Refusal
from bookshop_ingest.ledger.entries import Task
from bookshop_ingest.sources.files.s3 import Bucket
from bookshop_ingest.sources.files.shelf import Shelf
from bookshop_ingest.sources.files.workbook import book
from tests.support.database import counts
from tests.support.files import as_parquet, as_xlsx, as_zip

PRICES = "sku text primary key, price integer"
SALES = "day date, sku text, _load_id bigint"
LONG_AGO = datetime(2025, 1, 1, tzinfo=UTC)


def price(value):
    return f"sku,price\na,{value}\n"


def stock(skus, end="\n"):
    return "\n".join(["sku,price", *(f"{sku},1" for sku in skus)]) + end


def sales(day=1, sku="a"):
    return f"day,sku\n2026-01-{day:02},{sku}\n"


def skus(db):
    return "".join(sku for (sku,) in db.rows("sku"))


class TestKnownContent:
    @pytest.fixture(autouse=True)
    def two_prices(self, db, s3):
        db.create(PRICES)
        s3.put("monday.csv", gzip.compress(price(5).encode(), mtime=1))
        s3.put("tuesday.csv", price(6))
        s3.load(db)

    @pytest.mark.parametrize("pack", [bytes, gzip.compress, lambda content: as_zip({"p.csv": content})])
    def test_a_file_that_is_packed_afresh_keeps_its_age_even_over_a_truncate(self, db, s3, pack):
        s3.put("prices_1.csv", gzip.compress(price(7).encode(), mtime=1))
        s3.put("prices_2.csv", price(8))
        s3.load(db)
        s3.put("prices_1.csv", pack(price(7).encode()))
        assert s3.load(db).load_ids == ()
        db.run("truncate t")
        assert (s3.load(db).read, db.rows()) == (4, [("a", 8)])

    @pytest.mark.parametrize(("on_repeat", "result"), [("skip", 6), ("load", 5)])
    def test_a_weekday_that_comes_round_with_its_old_prices_is_asked_about(self, db, s3, on_repeat, result):
        s3.put("monday.csv", price(5))
        with pytest.raises(Refusal, match="same content as it had before"):
            s3.load(db)
        s3.load(db, on_repeat=on_repeat)
        assert db.rows() == [("a", result)]

    def test_a_name_whose_content_changes_back_is_new(self, db, s3):
        for value in (7, 6):
            s3.put("tuesday.csv", price(value))
            assert (s3.load(db).updated, db.rows()) == (1, [("a", value)])

    def test_a_moved_file_keeps_its_age(self, db, s3):
        s3.move("monday.csv", "archive/2026-02-01/monday.csv")
        assert s3.load(db).load_ids == ()
        assert (s3.load(db, reload=True).read, db.rows()) == (2, [("a", 6)])

    def test_a_file_may_be_moved_away_for_the_next_one_of_its_name(self, db, s3):
        s3.move("monday.csv", "archive/monday.csv")
        s3.put("monday.csv", price(7))
        assert (s3.load(db).read, db.rows()) == (1, [("a", 7)])

    def test_a_repeat_that_changes_nothing_is_a_delivery_with_its_own_age(self, db, s3):
        s3.put("thursday.csv", price(6), datetime(2026, 2, 1, tzinfo=UTC))
        assert "changes nothing" in s3.load(db).notes[-1]
        s3.put("wednesday.csv", price(9))
        s3.load(db)
        assert db.rows() == [("a", 6)]

    @pytest.mark.parametrize(("on_repeat", "result"), [("skip", 6), ("load", 5)])
    def test_prices_that_go_back_need_a_decision_once(self, db, s3, on_repeat, result):
        s3.put("wednesday.csv", price(5))
        with pytest.raises(Refusal, match=r"same content as .*monday.*on_repeat="):
            s3.load(db)
        s3.load(db, on_repeat=on_repeat)
        db.run("truncate t")
        s3.load(db)
        assert db.rows() == [("a", result)]

    def test_another_pattern_or_option_loads_nothing_again(self, db, s3):
        assert s3.load(db, pattern="*.csv", decimal=",").load_ids == ()


def test_another_days_folder_is_no_move_and_no_repeat(db, s3):
    db.create(PRICES)
    for day, value in ((1, 5), (2, 6)):
        s3.put(f"2026-01-0{day}/stock.csv", price(value))
        s3.load(db)
    s3.delete("2026-01-01/stock.csv")
    s3.put("2026-01-03/stock.csv", price(5))
    assert (s3.load(db).updated, db.rows()) == (1, [("a", 5)])


@pytest.mark.parametrize(("on_repeat", "result"), [("skip", "a"), ("load", "aa")])
@pytest.mark.parametrize(
    ("first", "second", "content"),
    [
        ("sales.csv", "sales (1).csv", sales()),
        ("sales-2026-01-01.csv", "again/2026-03-01/sales-2026-01-01.csv", sales()),
        ("sales-2026-01-01.csv", "sales-2026-01-02.csv", sales()),
        ("acme/sales.csv", "zenith/sales.csv", sales()),
        ("monday.csv", "tuesday.csv", "sku\na\n"),
    ],
)
def test_known_rows_are_neither_skipped_nor_appended_on_a_guess(db, s3, first, second, content, on_repeat, result):
    db.create(SALES)
    s3.put(first, content)
    s3.load(db)
    s3.put(second, content)
    with pytest.raises(Refusal, match=r"on_repeat=.*replace_by="):
        s3.load(db)
    s3.load(db, on_repeat=on_repeat)
    assert (s3.load(db).load_ids, skus(db)) == ((), result)


def test_days_with_no_sales_are_no_repeats(db, s3):
    db.create(SALES)
    for name, content in {"0.csv": sales(), "1.csv": "day,sku\n", "2.csv": "day,sku\n"}.items():
        s3.put(name, content)
    assert len(s3.load(db).load_ids) == 3


class TestOneWorkbook:
    SHEETS = ("Sheet1", "Sheet2", "Sheet3")

    def put(self, s3, letters, name="branches.xlsx"):
        s3.put(name, as_xlsx(*([("day", "sku"), ("2026-01-01", sku)] for sku in letters)))

    def test_three_feeds_load_a_sheet_each_and_reload_only_their_own(self, db, s3):
        db.create(SALES)
        self.put(s3, "aab")
        assert [s3.load(db, sheet=sheet).inserted for sheet in self.SHEETS * 2] == [1, 1, 1, 0, 0, 0]
        assert (counts(s3.load(db, sheet="Sheet2", reload=True)), skus(db)) == ({"inserted": 1, "deleted": 1}, "aab")

    def test_a_correction_of_one_sheet_leaves_the_others(self, db, s3):
        db.create(SALES)
        for letters in ("abc", "axc"):
            self.put(s3, letters)
            reads = [s3.load(db, sheet=sheet, on_change="replace").read for sheet in self.SHEETS]
        assert (reads, skus(db)) == ([0, 1, 0], "acx")

    def test_naming_the_sheet_or_adding_others_loads_none_twice(self, db, s3):
        db.create(SALES)
        s3.put("a.xlsx", as_xlsx([("day", "sku"), ("2026-01-01", "a")]))
        s3.load(db)
        assert s3.load(db, sheet="sheet1").load_ids == ()
        self.put(s3, "bc")
        s3.load(db, sheet="Sheet1")
        assert (s3.load(db, sheet="*").inserted, skus(db)) == (1, "abc")
        self.put(s3, "xc")
        s3.load(db, sheet="*", on_change="replace")
        assert skus(db) == "acx"

    def test_a_sheet_that_comes_again_in_a_later_workbook_is_not_doubled(self, db, s3):
        db.create(SALES)
        self.put(s3, "a", "first.xlsx")
        self.put(s3, "ab", "second.xlsx")
        with pytest.raises(Refusal, match="sheet Sheet1 has the same rows as"):
            s3.load(db, sheet="*")
        s3.load(db, sheet="*", on_repeat="skip")
        s3.load(db, sheet="*", reload=True)
        assert skus(db) == "ab"


@pytest.mark.parametrize("order", [("prices/", "stock/"), ("stock/", "prices/")])
@pytest.mark.parametrize("more", ["", ", _load_id bigint", ", updated_at date"])
def test_two_feeds_fill_different_columns_in_any_order(db, s3, order, more):
    db.create(f"{PRICES}, on_hand integer{more}")
    s3.put("prices/1.csv", "sku,price,updated_at\na,5,2026-01-01\n")
    s3.put("stock/1.csv", "sku,on_hand,updated_at\na,7,2026-01-02\n")
    for folder in order:
        s3.load(db, folder)
    assert db.rows("sku, price, on_hand") == [("a", 5, 7)]


def test_an_api_leaves_the_column_that_only_another_feed_fills(db):
    db.create(f"{PRICES}, on_hand integer")
    db.load("sku,on_hand\na,7\n")
    db.load_records([{"sku": "a", "price": 5}])
    assert db.rows() == [("a", 5, 7)]


def test_a_late_file_gives_way_without_the_newer_one_being_read_again(db, s3, monkeypatch):
    db.create(PRICES)
    s3.put("new.csv", price(6))
    s3.load(db)
    s3.put("old.csv", price(5), LONG_AGO)
    with monkeypatch.context() as patch:
        fail_download(patch, "new.csv")
        assert (s3.load(db).superseded, db.rows()) == (1, [("a", 6)])


def fail_download(monkeypatch, name):
    download = Bucket._download

    def broken(bucket, key, etag):
        if key.endswith(name):
            raise Outage("S3 is down")
        return download(bucket, key, etag)

    monkeypatch.setattr(Bucket, "_download", broken)


def test_markers_and_temporary_files_are_passed_over(db, s3):
    db.create(PRICES)
    for name in ("_SUCCESS", "_temporary/0/a.csv", ".a.crc", "~$a.xlsx", "a.csv.filepart", "a.part", "a.TMP", "a.crc"):
        s3.put(name, "")
    for number, rows in enumerate([[("a", 1)], [("b", 1)]]):
        s3.put(f"part-{number}.parquet", as_parquet([("sku", "price"), *rows]))
    assert (s3.load(db).notes, skus(db)) == (("Markers and temporary files passed over: 8",), "ab")


def test_a_standing_refusal_keeps_one_copy_of_its_rejects_and_ends_with_its_cause(db, s3):
    db.create(PRICES)
    s3.put("a.csv", price("x"))
    for _ in range(3):
        with pytest.raises(Refusal, match="1 of 1 rows"):
            s3.load(db)
    open_problems = "select count(*) from bookshop_meta.loads where outcome = 'refused' and ended_by is null"
    assert (db.one("select count(*) from bookshop_meta.rejects"), db.one(open_problems)) == (1, 1)
    db.run("alter table t alter price type text")
    assert (s3.load(db).inserted, db.one(open_problems)) == (1, 0)


class PanicException(BaseException):
    pass


def test_a_file_that_breaks_its_reader_is_refused_and_the_others_load(db, s3, monkeypatch):
    def panic(*_):
        raise PanicException("index out of bounds")

    db.create(PRICES)
    monkeypatch.setattr(book, "xlsx_details", panic)
    damaged = bytearray(as_zip({"a.csv": price(1)}))
    damaged[-6:-2] = b"\xff\xff\xff\x7f"
    for name, content in {"a.xlsx": as_xlsx([("sku",)]), "b.zip": bytes(damaged), "c.csv": price(1)}.items():
        s3.put(name, content)
    with pytest.raises(Refusal, match=r"a\.xlsx cannot be read .*1 more refused"):
        s3.load(db)
    assert db.rows("outcome", "bookshop_meta.loads") == [("refused",), ("refused",), ("success",)]


def test_a_full_disk_is_an_outage_and_the_others_load(db, s3, monkeypatch):
    put = Shelf.put

    def put_if_small(shelf, blocks):
        if len(content := b"".join(blocks)) > 50:
            raise OSError(errno.ENOSPC, "No space left on device")
        return put(shelf, [content])

    db.create(PRICES)
    monkeypatch.setattr(Shelf, "put", put_if_small)
    s3.put("large.csv", stock("bcdefghijklmnopq"))
    s3.put("small.csv", price(1))
    with pytest.raises(Outage, match="temporary folder"):
        s3.load(db)
    assert db.rows("outcome", "bookshop_meta.loads") == [("failed",), ("success",)]


def test_a_retrys_receipt_has_the_rejects_of_the_try_that_broke_off(db, s3, monkeypatch):
    db.create(PRICES)
    s3.put("1.csv", price(1) + "b,x\n")
    s3.put("2.csv", price(2))
    tries = [{"task": Task("dag", "run", "load", -1, number), "max_rejected": 1} for number in (1, 2, 3)]
    with monkeypatch.context() as patch:
        fail_download(patch, "2.csv")
        with pytest.raises(Outage):
            s3.load(db, **tries[0])
    assert counts(s3.load(db, **tries[1])) == {"inserted": 1, "updated": 1, "rejected": 1}
    assert s3.load(db, **tries[2]).read == 0


class TestSnapshots:
    @pytest.fixture(autouse=True)
    def table(self, db):
        db.create(PRICES)

    def test_yesterdays_uploaded_again_does_not_hide_todays(self, db, s3):
        s3.put("1.csv", stock("abcd"))
        s3.load(db, snapshot=True)
        s3.put("2.csv", stock("abcde"))
        s3.put("1.csv", gzip.compress(stock("abcd").encode()))
        s3.load(db, snapshot=True)
        assert skus(db) == "abcde"

    def test_parts_are_refused_as_files_and_load_as_a_folder(self, db, s3):
        for number, letters in enumerate(["ab", "cd", "ef"]):
            s3.put(f"part-{number}.csv", stock(letters))
        with pytest.raises(Refusal, match=r'snapshot="folder".*max_deleted='):
            s3.load(db, snapshot=True)
        assert (len(s3.load(db, snapshot="folder").load_ids), skus(db)) == (1, "abcdef")

    def test_an_older_file_that_cannot_be_read_holds_up_no_newer_one(self, db, s3):
        s3.put("1.csv", "<html>")
        s3.put("2.csv", stock("ab"))
        assert s3.load(db, snapshot=True).inserted == 2

    def test_the_newest_folder_loads_again_when_a_part_comes_late(self, db, s3):
        for name, letters in {"1/a.csv": "xy", "2/region=uk/a.csv": "a", "2/region=us/a.csv": "b"}.items():
            s3.put(name, stock(letters))
        s3.load(db, snapshot="folder")
        s3.put("2/late.csv", stock("c"))
        s3.put("1/late.csv", stock("z"))
        assert (counts(s3.load(db, snapshot="folder")), skus(db)) == ({"inserted": 1, "unchanged": 2}, "abc")
        assert s3.load(db, snapshot="folder").load_ids == ()

    def test_a_loaded_folder_that_loses_a_part_deletes_nothing_unasked(self, db, s3):
        for name, letters in {"1/a.csv": "abcd", "1/b.csv": "efgh", "1/c.csv": "i"}.items():
            s3.put(name, stock(letters))
        s3.load(db, snapshot="folder")
        s3.delete("1/c.csv")
        with pytest.raises(Refusal, match="has lost 1 of the parts"):
            s3.load(db, snapshot="folder")
        s3.put("1/c.csv", stock("i"))
        assert (s3.load(db, snapshot="folder").load_ids, skus(db)) == ((), "abcdefghi")
        s3.delete("1/c.csv")
        with pytest.raises(Refusal) as refused:
            s3.load(db, snapshot="folder")
        db.accept(refused.value.load_id)
        assert (s3.load(db, snapshot="folder").deleted, skus(db)) == (1, "abcdefgh")

    def test_a_folder_waits_for_its_marker_once_the_feed_has_had_one(self, db, s3):
        s3.put("1/a.csv", stock("a")), s3.put("1/_SUCCESS", "")
        s3.load(db, snapshot="folder")
        s3.delete("1/_SUCCESS"), s3.delete("1/a.csv")
        s3.put("2/a.csv", stock("ab"))
        assert ("waits for its _SUCCESS" in s3.load(db, snapshot="folder").notes[0], skus(db)) == (True, "a")
        s3.put("2/_SUCCESS", "")
        assert s3.load(db, snapshot="folder").inserted == 1

    def test_a_folder_with_no_marker_deletes_nothing_until_it_is_still(self, db, s3):
        s3.put("1/a.csv", stock("abcd"), datetime.now(UTC) - timedelta(minutes=7))
        s3.load(db, snapshot="folder")
        for minutes, table in ((4, "abcd"), (6, "abc")):
            s3.put("2/a.csv", stock("abc"), datetime.now(UTC) - timedelta(minutes=minutes))
            s3.load(db, snapshot="folder")
            assert skus(db) == table

    def test_a_reload_takes_the_newest_that_is_left(self, db, s3):
        for name, letters in (("1.csv", "abcd"), ("2.csv", "abcde")):
            s3.put(name, stock(letters))
            s3.load(db, snapshot=True)
        s3.delete("2.csv")
        assert (s3.load(db, snapshot=True, reload=True).deleted, skus(db)) == (1, "abcd")

    def test_a_reload_of_an_earlier_day_does_not_undo_a_later_one(self, db, s3):
        for day, letters in (("1/", "abcd"), ("2/", "abcde"), ("1/", None)):
            if letters:
                s3.put(f"{day}a.csv", stock(letters))
            s3.load(db, day, written=s3.prefix + "{{ ds }}/", snapshot=True, reload=True)
        assert skus(db) == "abcde"

    @pytest.mark.parametrize(("last_end", "is_refused"), [("\n", True), ("", False)])
    def test_one_that_newly_ends_within_a_line_may_be_cut_short(self, db, s3, last_end, is_refused):
        s3.put("1.csv", stock("abcd", last_end))
        s3.load(db, snapshot=True)
        s3.put("2.csv", stock("abc", ""))
        if is_refused:
            with pytest.raises(Refusal, match="cut short"):
                s3.load(db, snapshot=True)
            s3.put("2.csv", gzip.compress(stock("abc", "").encode()))
        assert s3.load(db, snapshot=True).deleted == 1
