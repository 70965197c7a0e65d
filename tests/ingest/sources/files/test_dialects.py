"""Separators, quotes, escapes and fixed widths, and the refusals that lead to them."""

import bz2
import csv
import io
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bookshop_ingest.cells.batches import ReadContext
from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.common.options import Options
from bookshop_ingest.sources.files.delimited import read_delimited
from tests.support.database import counts

WIDTHS = {"sku": 3, "title": 8, "qty": 4}
EXCEL_2003 = (
    '<?xml version="1.0"?>\n<Workbook><Worksheet><Table><Row><Cell>a</Cell></Row></Table></Worksheet></Workbook>'
)


@pytest.fixture
def table(db):
    db.create("sku text, title text, qty numeric")


def own_reader(file):
    yield {"sku": "a", "title": "b"}


# Each file, the advice that it gets, and the sku and the title that it then gives.
REMEDIES = [
    ("sku~|~title\na~|~b|c\n", {"separator": "~|~"}, ("a", "b|c")),
    ("sku~|~title~|~qty\na~|~b~|~1\n", {"separator": "~|~"}, ("a", "b")),
    ("sku~title\na~b, c\n", {"separator": "~"}, ("a", "b, c")),
    ('sku¦title\na¦"b¦c"\n', {"separator": "¦"}, ("a", "b¦c")),
    ("sku\x01title\na\x01b\n", {"separator": "\x01"}, ("a", "b")),
    ('sku title\na "b c"\n', {"separator": " "}, ("a", "b c")),
    ("'sku','title'\n'a','it''s \"b\", c'\n", {"quote": "'"}, ("a", 'it\'s "b", c')),
    ("'sku','title'\n'a','b'\n", {"quoting": False}, ("'a'", "'b'")),
    ('sku,title\na,"The \\"Best\\" Year"\n', {"escape": "\\"}, ("a", 'The "Best" Year')),
    ('sku,title\na,"C:\\books, 12\\""\n', {"escape": "\\"}, ("a", 'C:\\books, 12"')),
    ("sku,title\na,b\\, c\n", {"escape": "\\"}, ("a", "b, c")),
    ("sku,title,qty\na,b\n", {"short_rows": True}, ("a", "b")),
    ("sku,title,qty\na,b,NULL\n", {"null_values": ["NULL"]}, ("a", "b")),
    ("sku,title,qty\na,b,\\N\n", {"null_values": ["\\N"], "escape": "\\"}, ("a", "b")),
    ("a  b          1\n", {"widths": WIDTHS}, ("a", "b")),
    ("skutitle    qty\nabcdefghijk0001\n", {"widths": WIDTHS}, ("abc", "defghijk")),
    (EXCEL_2003, {"reader": own_reader}, ("a", "b")),
    ("<html><table><tr><td>a</td></tr></table></html>", {"reader": own_reader}, ("a", "b")),
    (bz2.compress(b"sku,title\na,b\n"), {"reader": own_reader}, ("a", "b")),
    (b"%PDF-1.7", {"reader": own_reader}, ("a", "b")),
    ("UNB+UNOC:3+5012345678900", {"reader": own_reader}, ("a", "b")),
    ("a,b\n", {"header": ["sku", "title"]}, ("a", "b")),
    ("Code,Name\na,b\n", {"columns": {"Code": "sku", "Name": "title"}}, ("a", "b")),
    ("sku,title\na,é\n".encode("cp1252"), {"encoding": "cp1252"}, ("a", "é")),
    ("sku,title\na,b\n".encode("utf-16-le"), {"encoding": "utf-16-le"}, ("a", "b")),
    ("sku;title;qty\na;b;1.250\n", {"decimal": ","}, ("a", "b")),
    ('sku,title\na,"b\n', {"quoting": False}, ("a", '"b')),
    ("sku,title\na,b\nThe end\n", {"ignore_rows": ["The end"]}, ("a", "b")),
    ("sku,title,qty\na,b,1\nc,d,many\n", {"max_rejected": 1}, ("a", "b")),
]


@pytest.mark.usefixtures("table")
@pytest.mark.parametrize(("content", "advice", "row"), REMEDIES, ids=lambda value: repr(value)[:24])
def test_the_option_that_a_refusal_names_gives_the_right_table(db, content, advice, row):
    refusal = db.refusal(content)
    assert f"{next(iter(advice))}=" in str(refusal)
    assert all(refusal.suggestion.get(name, value) == value for name, value in advice.items())
    db.load(content, **advice)
    assert db.rows("sku, title") == [row]


@pytest.mark.usefixtures("table")
@pytest.mark.parametrize(
    "content",
    [
        "sku,title\na,'Salem's Lot\nb,'Tis'\n",
        "sku|title\n#1|#2\n#3|b\n",
        "title\nEmma: a novel\nOdes: poems\n",
        "title\nA title of the same length\nB title of the same length\n",
    ],
)
def test_an_ordinary_file_is_taken_for_no_other_dialect(db, content):
    assert db.load(content).inserted == 2


@pytest.mark.usefixtures("table")
def test_joined_files_lose_their_byte_order_marks(db):
    db.load('\ufeffa,b\n\ufeffc,d\r\n\ufeff"e",f\n', header=["sku", "title"])
    assert db.rows("sku") == [("a",), ("c",), ("e",)]


@pytest.mark.usefixtures("table")
def test_a_currency_may_be_a_code_or_follow_the_sign(db):
    db.load("qty\nGBP 2.50\n- £2.50\n3.00 GBP\n-GBP4\n")
    assert db.rows("qty") == [(-4,), (Decimal("-2.5"),), (Decimal("2.5"),), (3,)]
    assert "mixes currencies" in db.refusal("qty\nGBP 2.50\nEUR 2.50\n").headline
    assert "is not a number" in db.refusal("qty\n2 BOX\n").headline


@pytest.mark.parametrize(
    "options",
    [
        {"separator": ""},
        {"separator": "\n"},
        {"quote": "''"},
        {"separator": "'", "quote": "'"},
        {"widths": {"a": 0}},
        {"widths": [1]},
        {"widths": {"a": 1}, "separator": ","},
        {"control_row": "TRL"},
    ],
)
def test_options_that_cannot_work_are_refused(options):
    with pytest.raises(Refusal, match=f"{next(iter(options))}="):
        Options(**options)


CELLS = st.lists(st.sampled_from([*"x'\"\\~|,\x1fé\n", "~|~", "\r\n"])).map(lambda pieces: f"x{''.join(pieces)}x")


@settings(max_examples=300)
@given(
    st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=4),
    st.sampled_from([",", "~|~", "¦", "\x1f"]),
    st.sampled_from("\"'"),
    st.booleans(),
)
def test_any_cell_survives_any_dialect(rows, separator, quote, escapes):
    def written(cell):
        escaped = cell.replace("\\", "\\\\").replace(quote, "\\" + quote) if escapes else cell.replace(quote, 2 * quote)
        return quote + escaped + quote

    text = "".join(separator.join(map(written, row)) + "\n" for row in [("a", "b"), *rows])
    options = Options(separator=separator, quote=quote, escape="\\" if escapes else None, quoting=True)
    batches = list(read_delimited(iter(io.StringIO(text, newline="")), ReadContext(frozenset("ab")), "f", options))
    assert [tuple(raw.values()) for batch in batches for raw in batch.raw(np.arange(len(batch.rows)))] == rows


@pytest.mark.usefixtures("table")
def test_an_escaped_line_end_survives_the_end_of_a_block(db):
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONE, escapechar="\\", lineterminator="\n").writerows(
        [(n, "a\nb") for n in range(99_000)]
    )
    db.load(text.getvalue() + "x\n", header=["sku", "title"], escape="\\", batch_rows=7, max_rejected=1)
    assert (db.run("select title, count(*) from t group by 1"), db.rejects()[0][0]) == ([("a\nb", 99_000)], 99_001)


@pytest.mark.usefixtures("table")
class TestFixedWidths:
    @pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
    def test_columns_are_counted_in_characters(self, db, line_end):
        lines = ["SKUTitle    Qty", "---------------", 'a  Café, 1"  12', "", "b          7", "c  Odes    0003"]
        assert counts(db.load(line_end.join(lines), widths=WIDTHS)) == {"inserted": 3}
        assert db.rows() == [("a", 'Café, 1"', 12), ("b", None, 7), ("c", "Odes", 3)]

    def test_a_line_of_another_length_is_a_reject_with_its_number(self, db):
        lines = ["a  Emma       1", "b  Emma       12", "c  Emma", "d  Café      1", "e  Emma      1"]
        db.load("\n".join(lines), widths=WIDTHS, max_rejected=4)
        assert [(row, reason[:19]) for row, _, _, reason in db.rejects()] == [
            (2, "is longer than widt"),
            (3, "is shorter than wid"),
            (4, "is padded in bytes,"),
            (5, "ends within its las"),
        ]
        assert "short_rows=True" in db.rejects()[1][3]
        assert db.load("c  Emma\n", widths=WIDTHS, short_rows=True).inserted == 1

    @pytest.mark.parametrize(
        ("trailer", "control_row"),
        [
            ("TRL       2  15", ["TRL", "{rows}", "{qty}"]),
            ("TRL 2 15", ["TRL", "{rows}", "{qty}"]),
            ("TRL0000000000000002", ["TRL", "{rows}"]),
            ("T20260131000002000015", ["T", "{*:8}", "{rows:6}", "{qty}"]),
        ],
    )
    def test_a_trailer_may_have_a_layout_of_its_own(self, db, trailer, control_row):
        options = {"widths": WIDTHS, "control_row": control_row}
        assert "2, but it has 1" in db.refusal(f"a  Emma      12\n{trailer}\n", **options).headline
        assert counts(db.load(f"a  Emma      12\nb  Odes       3\n{trailer}\n", **options)) == {"inserted": 2}

    def test_an_empty_file_is_refused_unless_that_is_allowed(self, db):
        assert "allow_empty=" in db.refusal("", widths=WIDTHS).headline
        assert db.load("", widths=WIDTHS, allow_empty=True).read == 0


@pytest.mark.usefixtures("table")
def test_a_long_line_is_rejected_even_if_it_ends_in_spaces(db):
    content = "A1  Emma     12   \nB2  Odes      7   \n                    \n"
    assert "is longer than widths= add up to" in db.refusal(content, widths=WIDTHS).headline
    db.load(content, widths={"sku": 4, "title": 8, "qty": 3, "filler": 3})
    assert db.rows() == [("A1", "Emma", 12), ("B2", "Odes", 7)]


@pytest.mark.parametrize(("kind", "cell", "stored"), [("text", "02134", "02134"), ("date", "01/02/26", "2026-02-01")])
def test_a_leading_zero_shows_a_cut_only_in_a_number(db, kind, cell, stored):
    widths = {"sku": 2, "last": 10}
    db.create(f"sku text, last {kind}")
    db.load(f"A1{cell}\n", widths=widths, date_order="dmy")
    assert db.rows("last::text") == [(stored,)]
    db.run("create table numbers (sku text, last integer)")
    assert "ends within its last cell" in db.refusal("B202134\n", table="numbers", widths=widths).headline


@pytest.mark.usefixtures("table")
@pytest.mark.parametrize("separator", ",;|\t")
@pytest.mark.parametrize("count", [1, 3])
def test_rows_with_no_header_may_end_in_their_separator(db, separator, count):
    db.load(f"a{separator}1{separator}\n" * count, header=["sku", "qty"])
    assert db.rows("sku, qty") == [("a", 1)] * count


@pytest.mark.parametrize("day", ["9999-12-31", "2999-12-31", "1899-12-30", "0001-01-01"])
def test_a_date_that_stands_for_none_may_be_eight_digits(db, day):
    db.create("day date")
    db.load(f"20260131\n{day.replace('-', '')}\n", widths={"day": 8})
    assert set(db.rows("day::text")) == {("2026-01-31",), (day,)}


@pytest.mark.usefixtures("table")
@pytest.mark.parametrize(
    "content",
    [
        '// Prices\n[{"sku": "a"}]',
        '/* Prices\n of today */ {"rows": [{"sku": "a"}]}',
        '# Prices\n{"sku": "a"}\n',
        '[ // Prices\n{"sku": "a"}]',
        '[{"sku": "a"}, // More\n{"sku": "b"}]',
    ],
)
def test_json_with_a_comment_is_told_so(db, content):
    assert "a comment" in db.refusal(content).headline


@pytest.mark.usefixtures("table")
def test_a_doomed_file_of_very_short_rows_is_not_read_far(db):
    refusal = db.refusal("qty\n" + "x\n" * 1_000_000)
    assert refusal.has_stopped
    assert db.one("select read from bookshop_meta.loads") < 50_000
