"""Sheets, a zip's members, and values from names."""

import gzip
from datetime import date

import pytest
from lxml import etree

from bookshop_ingest.common.errors import Refusal
from tests.support.database import counts
from tests.support.files import as_parquet, as_xlsx, as_zip

TABLE = "sku text not null, qty integer, branch text, month date"
A, B = "sku,qty\na,1\n", "sku,qty\nb,2\n"


@pytest.fixture(autouse=True)
def table(db):
    db.create(TABLE)


def branches(**sheets):
    def name_sheets(workbook):
        for sheet, name in zip(workbook, sheets, strict=True):
            sheet.title = name

    return as_xlsx(*sheets.values(), edit=name_sheets)


def test_the_one_member_that_fits_loads_and_the_rest_are_noted(db):
    others = {"README.txt": "Lisez-moi, s'il vous plaît".encode("cp1252"), "terms.pdf": "%PDF-1.4", "empty": ""}
    receipt = db.load(as_zip({"data/s.csv.gz": gzip.compress(A.encode()), **others}))
    assert receipt.inserted == 1
    assert 'do not fit the table: "README.txt", "empty", "terms.pdf"' in receipt.notes[0]


def test_matching_members_are_one_delivery_and_a_reject_names_its_part(db):
    content = as_zip({"b.csv": B + "c,x\n", "a.csv": A, "notes.txt": A})
    assert "member=" in db.refusal(content).headline
    assert "first, b.csv, row 3: qty" in db.refusal(content, member="*.CSV").headline
    assert counts(db.load(content, member="*.csv", max_rejected=1)) == {"inserted": 2, "rejected": 1}
    assert db.rows("distinct part, row_number", "bookshop_meta.rejects") == [("b.csv", 3)]
    assert "no file that matches" in db.refusal(content, member="*.tsv").headline


def test_a_part_that_lacks_a_column_leaves_it_as_it_is(db):
    db.create("sku text primary key, qty integer default 7")
    db.load("sku,qty\na,1\nb,1\n")
    db.load(as_zip({"1.csv": "sku\na\nc\n", "2.csv": B}), member="*")
    assert db.rows() == [("a", 1), ("b", 2), ("c", 7)]


def test_a_key_in_two_parts_names_the_earlier(db):
    db.create("sku text primary key, qty integer")
    db.load(as_zip({"1.csv": A, "2.csv": "sku,qty\na,2\n"}), member="*", max_rejected=1)
    assert db.rejects()[0][3].endswith("(1.csv, row 2)")


def test_the_names_of_a_file_and_its_sheets_fill_columns(db, s3):
    rows = [("sku", "qty"), ("a", 1)]
    s3.put("sales_2025-10.xlsx", branches(Leeds=rows, York=rows, Blank=[]))
    s3.load(db, pattern="sales_{month}.xlsx", sheet="{branch}")
    assert db.rows("branch, month") == [(name, date(2025, 10, 1)) for name in ("Leeds", "York")]


def test_a_zip_of_workbooks_takes_both_patterns(db):
    workbook = branches(Leeds=[("sku",), ("a",)])
    db.load(as_zip({"202601.xlsx": workbook, "202602.xlsx": workbook}), member="{month}.xlsx", sheet="{branch}")
    assert db.rows("month, branch") == [(date(2026, month, 1), "Leeds") for month in (1, 2)]


def test_a_name_that_splits_several_ways_is_settled_by_the_types_or_refused(db):
    db.load(A, name="st_albans_2026_01_31.csv", pattern="{branch}_{month}.csv")
    assert db.rows("branch, month") == [("st_albans", date(2026, 1, 31))]
    assert "several ways" in db.refusal("qty\n1\n", name="a_b_c.csv", pattern="{sku}_{branch}.csv").headline


def test_a_value_from_a_name_is_checked_and_must_agree_with_the_rows(db):
    assert "month is not a date" in db.refusal(A, name="may.csv", pattern="{month}.csv").headline
    db.load("sku,month\na,1 Oct 2026\nb,\n", name="2026-10.csv", pattern="{month}.csv")
    assert db.rows("month") == [(date(2026, 10, 1),)] * 2
    assert (
        "another month" in db.refusal("sku,month\na,2026-09-01\n", name="2026-11.csv", pattern="{month}.csv").headline
    )


@pytest.mark.parametrize(
    ("header", "options", "expected"),
    [("qty", {}, ["uk", "us"]), ("branch", {}, ["1", "1"]), ("qty", {"columns": {"branch": None}}, [None, None])],
)
def test_a_folder_fills_only_a_column_that_the_file_lacks(db, s3, header, options, expected):
    for branch in ("uk", "us"):
        s3.put(f"other=1/branch={branch}/part-0.parquet", as_parquet([("sku", header), (branch, 1)]))
    s3.load(db, **options)
    assert db.rows("branch") == list(zip(expected))


def test_a_sheet_that_carries_on_without_a_header_is_refused(db):
    content = as_xlsx([("sku", "qty"), ("a", 1)], [("b", 2), ("c", 3)])
    assert "Sheet2 seems to carry on" in db.refusal(content).headline
    assert db.load(content, sheet="Sheet1").inserted == 1


def test_a_reader_gets_the_unpacked_file_and_its_records_are_checked(db):
    def books(file):
        return (dict(book.attrib) for book in etree.parse(file).getroot())

    content = gzip.compress(b'<books><book sku="a" qty="1"/><book sku="b" qty="x"/></books>')
    assert counts(db.load(content, reader=books, max_rejected=1)) == {"inserted": 1, "rejected": 1}
    assert "XMLSyntaxError" in db.refusal("not XML", reader=books).headline


def test_an_archived_object_is_refused_by_name(db, s3):
    s3.bucket.client.put_object(Bucket=s3.bucket.name, Key=s3.prefix + "a.csv", Body=A, StorageClass="GLACIER")
    with pytest.raises(Refusal, match="is archived"):
        s3.load(db)
