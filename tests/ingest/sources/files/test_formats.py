"""Workbooks, JSON Lines, Parquet and archives."""

import bz2
import gzip
import io
import re
import tarfile
import zipfile
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest

from bookshop_ingest.common.errors import Refusal
from tests.support.database import counts
from tests.support.files import (
    as_csv,
    as_json,
    as_json_lines,
    as_ods,
    as_parquet,
    as_xls,
    as_xlsb,
    as_xlsx,
    as_xlsx_without_addresses,
    as_zip,
)

TABLE = (
    "isbn bookshop_meta.isbn primary key, title text, price numeric(6, 2), out_on date, seen timestamptz, ok boolean"
)
HEADER = ("ISBN", "Title", "Price", "Out on", "Seen", "OK")
BOOKS = [
    (9780306406157, "Émile, or “On Education”", Decimal("9.50"), date(2026, 1, 31), datetime(2026, 2, 1), True),
    (306406160, "1984", Decimal("1234.00"), None, datetime(2026, 2, 1, 10, 30, 15), False),
]
STORED = [
    ("9780306406157", BOOKS[0][1], Decimal("9.5"), date(2026, 1, 31), datetime(2026, 2, 1, tzinfo=UTC), True),
    ("9780306406164", "1984", 1234, None, datetime(2026, 2, 1, 10, 30, 15, tzinfo=UTC), False),
]
FORMATS = {
    "csv": lambda rows: as_csv(rows).encode(),
    "xlsx": as_xlsx,
    "jsonl": as_json_lines,
    "parquet": as_parquet,
    "json": as_json,
    "xls": as_xls,
    "xlsb": as_xlsb,
    "ods": as_ods,
}
PACKINGS = {
    "plain": bytes,
    "gz": gzip.compress,
    "zip": lambda content: as_zip({"books/data": content, "__MACOSX/._data": "x", "books/.DS_Store": "x"}),
}


@pytest.mark.parametrize("packing", PACKINGS)
@pytest.mark.parametrize("form", FORMATS)
def test_each_format_gives_the_same_table(db, form, packing):
    db.create(TABLE)
    db.load(PACKINGS[packing](FORMATS[form]([HEADER, *BOOKS])), name=f"BOOKS.{form}.{packing}".upper())
    assert db.rows() == STORED


@pytest.mark.parametrize("packing", PACKINGS)
@pytest.mark.parametrize("form", ["xlsx", "jsonl", "json", "parquet", "ods", "xlsb"])
def test_a_file_that_is_cut_short_is_refused(db, form, packing):
    db.create(TABLE)
    assert "cut" in db.refusal(PACKINGS[packing](FORMATS[form]([HEADER, *BOOKS]))[:-20]).headline


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (as_zip({"a.csv": "isbn", "b.csv": "isbn"}), "2 files that fit"),
        (as_zip({}), "an empty zip"),
        (b"", "allow_empty="),
        (b'[{"isbn": "0306406152"}', "cut short"),
        (b'{\n"isbn": "0306406152"\n}\n{\n"isbn": "0306406160"\n}', "one record to a line"),
        (b'{"new": [{"isbn": "0306406152"}], "old": [{"isbn": "0306406160"}]}', "2 lists of records"),
        (bz2.compress(b"isbn"), "bzip2 archive; ask for a zip"),
        (gzip.compress(tarfile.TarInfo("a.csv").tobuf() + bytes(1024)), "tar archive; ask for a zip"),
        (b"<books><book/></books>", "not ONIX; pass reader="),
        (b'{"isbn": "0306406152", "prise": 1}', "a name like it"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause(db, content, cause):
    db.create(TABLE)
    assert cause in db.refusal(content).headline


def test_a_json_line_that_is_no_record_is_a_reject(db):
    db.create("id integer primary key, note text")
    receipt = db.load('\ufeff{"id": 1, "note": "a\u2028b"}\r\n\r\n7\r\n{"id": NaN}', max_rejected=2)
    assert counts(receipt) == {"inserted": 1, "rejected": 2}
    assert [row for row, *_ in db.rejects()] == [3, 4]
    assert db.rows() == [(1, "a\u2028b")]


def test_parquets_own_types_load(db):
    db.create("id integer primary key, at timestamptz, price numeric, tags integer[], customer_id integer, kind text")
    table = {
        "id": [1],
        "at": pa.array([datetime(2040, 7, 1, 10, tzinfo=UTC)], pa.timestamp("ns", "Europe/Berlin")),
        "price": [1.125],
        "tags": [[1, 2]],
        "customer": [{"id": 7}],
        "kind": pa.array(["a"]).dictionary_encode(),
    }
    db.load(as_parquet(pa.table(table)), columns={"customer.id": "customer_id"})
    assert db.rows() == [(1, datetime(2040, 7, 1, 10, tzinfo=UTC), Decimal("1.125"), [1, 2], 7, "a")]


@pytest.mark.parametrize("way", ["parquet", "records"])
def test_nan_within_a_value_never_becomes_null(db, way):
    db.create("id integer primary key, scores float8[], doc jsonb")
    records = [
        {"id": 1, "scores": [1.5, None], "doc": {"ratios": [float("nan"), float("-inf"), None]}},
        {"id": 2, "scores": [float("nan")], "doc": None},
    ]
    if way == "parquet":
        db.load(as_parquet(pa.Table.from_pylist(records)), max_rejected=1)
    else:
        db.load_records(records, max_rejected=1)
    assert db.rows() == [(1, [1.5, None], {"ratios": ["NaN", "-Infinity", None]})]


def test_parquets_bytes_are_stored_exactly_or_left_out(db):
    covers = [b"\\x41", b"a\0b", b"", b"\xff\xd8"]
    content = as_parquet([("id", "cover"), *enumerate(covers)])
    db.create("id integer primary key, cover bytea")
    db.load(content, batch_rows=1)
    assert db.rows() == list(enumerate(covers))
    db.create("id integer primary key, cover text")
    assert "not text" in db.refusal(content).headline
    assert db.load(content, columns={"cover": None}).inserted == 4


def test_a_nested_value_that_json_cannot_hold_is_refused_unless_it_is_left_out(db):
    stamps = pa.array([[1]], pa.list_(pa.timestamp("ns")))
    content = as_parquet(pa.table({"id": [1], "tags": [[b"abc"]], "stamps": stamps}))
    db.create("id integer primary key, tags text[]")
    assert "holds bytes" in db.refusal(content).headline
    with pytest.raises(Refusal, match="holds bytes"):
        db.load_records([{"id": 1, "tags": [b"abc"]}])
    assert db.load(content, columns={"tags": None}).inserted == 1


def test_parquets_durations_keep_their_microseconds(db):
    db.create("took interval")
    spans = [timedelta(days=-1, microseconds=1), timedelta(days=200_000, microseconds=1)]
    db.load(as_parquet([("took",), *zip(spans)]))
    assert db.rows() == list(zip(spans))


def test_a_number_cell_has_the_digits_that_excel_shows_and_no_local_spelling(db):
    db.create("id integer primary key, price numeric")
    db.load(as_xlsx([("id", "price"), (1, 0.1 + 0.2), (2, 1.125), (3, "12,50"), (4, 0.00001)]))
    assert db.rows("price") == [(Decimal(text),) for text in ("0.00001", "0.3", "1.125", "12.5")]


def test_a_workbooks_bad_cells_are_rejects_on_their_own_rows(db):
    def move_away_from_the_corner(workbook):
        workbook.active.insert_rows(1, 2)
        workbook.active.insert_cols(1)

    db.create("id bigint primary key, price numeric, day date")
    rows = [("Prices",), ("id", "price", "day"), (1, "#REF!"), (), (2, "#N/A"), (3, 1, 46053), (4, 1, None, "stray")]
    rows += [(1e19, 1), (5, 2), ("Total", 4)]
    assert counts(db.load(as_xlsx(rows, edit=move_away_from_the_corner), max_rejected=5)) == {
        "inserted": 1,
        "rejected": 5,
    }
    assert [(row, value) for row, _, value, _ in db.rejects()] == [
        (5, "#REF!"),
        (7, "#N/A"),
        (8, "46053"),
        (9, None),
        (10, "1e+19"),
    ]


def test_a_formula_with_no_saved_result_is_refused(db):
    db.create("id integer primary key, price numeric")
    assert "formula in B2" in db.refusal(as_xlsx([("id", "price"), (1, "=1+1")])).headline


@pytest.mark.parametrize("save", [as_xlsx, as_xlsx_without_addresses])
def test_a_formula_with_no_saved_result_matters_only_where_it_would_be_loaded(db, save):
    content = save([("=TODAY()",), ("id", "margin", "price"), (1, "=1+1", 2), ("Total", None, "=SUM(C3:C3)")])
    db.create("id integer primary key, price numeric")
    assert db.load(content).inserted == 1
    db.create("id integer primary key, price numeric, _extra jsonb")
    assert "formula in B3" in db.refusal(content).headline
    assert "formula in B1" in db.refusal(save([("id", '="price"'), (1, 2)])).headline
    assert db.load(content, columns={"margin": None}).inserted == 1


@pytest.mark.parametrize("save", [as_xlsx, as_xlsx_without_addresses])
def test_a_negative_number_in_a_dates_format_is_that_number(db, save):
    def format_as_times(workbook):
        if save is as_xlsx:
            workbook.active.insert_cols(1)
        for row in workbook.active.iter_rows(min_row=2, min_col=workbook.active.max_column - 1):
            for cell in row:
                cell.number_format = "h:mm"

    db.create("id integer primary key, opens time, note text")
    rows = [("id", "opens", "note"), (-1, 0.75, -5), (2, -0.25, 0), (3, 0, 0.5)]
    db.load(save(rows, edit=format_as_times), max_rejected=1)
    assert db.rows() == [(-1, time(18), "-5"), (3, time(0), "12:00:00")]
    assert [(row, value) for row, _, value, _ in db.rejects()] == [(3, "-0.25")]


def test_a_formula_that_a_library_saved_as_zero_is_refused(db):
    with zipfile.ZipFile(io.BytesIO(as_xlsx([("id", "price"), (1, "=1+1")]))) as archive:
        parts = {name: re.sub(rb"<v ?/>|<v></v>", b"<v>0</v>", archive.read(name)) for name in archive.namelist()}
    db.create("id integer primary key, price numeric")
    assert "formula in B2" in db.refusal(as_zip(parts)).headline
    parts["xl/workbook.xml"] = parts["xl/workbook.xml"].replace(b'fullCalcOnLoad="1"', b"")
    assert db.load(as_zip(parts)).inserted == 1


@pytest.mark.parametrize("save", [as_xlsx, as_parquet])
def test_a_whole_float_keeps_all_its_digits(db, save):
    db.create("code text, isbn bookshop_meta.isbn")
    db.load(save([("code", "isbn"), (123456789012345.0, 9780306406157.0)]))
    assert db.rows() == [("123456789012345", "9780306406157")]


@pytest.mark.parametrize("kind", ["text", "bigint"])
def test_a_workbooks_number_of_over_15_digits_is_no_id(db, kind):
    db.create(f"code {kind}")
    assert "Excel has rounded it" in db.refusal(as_xlsx([("code",), (1234567890123450,)])).headline


def test_a_formulas_error_is_a_reject_in_text_and_a_string_in_extra(db):
    db.create("id integer primary key, title text, _extra jsonb")
    db.load(as_xlsx([("id", "title", "other"), (1, "#REF!", 1), (2, "#1 hit", "#N/A")]), max_rejected=1)
    assert db.rows() == [(2, "#1 hit", {"other": "#N/A"})]


def test_the_sheet_that_fits_is_read_and_several_need_a_choice(db):
    db.create("id integer primary key, price numeric")
    notes, first, second = [("Read me",)], [("id", "price"), (1, 1)], [("ID", "Price"), (2, 2)]
    assert db.load(as_xlsx(notes, [], first)).inserted == 1
    assert "sheet=" in db.refusal(as_xlsx(first, second)).headline
    assert "no sheet 'Nope'" in db.refusal(as_xlsx(first), sheet="Nope").headline
    db.load(as_xlsx(first, second), sheet="sheet2")
    assert db.rows("id") == [(1,), (2,)]
