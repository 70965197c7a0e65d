"""A CSV as people really save it gives what a clean one gives, or a refusal that names the cause."""

from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bookshop_ingest.cells.batches import ReadContext
from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.common.options import Options
from bookshop_ingest.sources.files import delimited
from tests.support.database import counts

TABLE = "id integer primary key, title text, unit_price numeric(6, 2)"
CLEAN = "id,title,unit_price\n1,Café,9.50\n2,Emma,12.00\n"
ROWS = [(1, "Café", Decimal("9.5")), (2, "Emma", 12)]

SAVED_AS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "sep line": "sep=^\r\n" + CLEAN.replace(",", "^"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 1),
    "no last line end": CLEAN.strip(),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separator in the header": CLEAN.replace("\n", ",\n", 1),
    "trailing separators in the rows": CLEAN.replace("0\n", "0,\n"),
    "blank rows": "\n,,\n" + CLEAN.replace("\n", "\n\n  \n,,\n"),
    "other order": "unit_price,id,title\n9.5,1,Café\n12,2,Emma\n",
    "other spellings": CLEAN.replace("id,title,unit_price", " ID ,Title,unitPrice"),
    "title rows": "Stock, as of March; draft\nTitle\n\n" + CLEAN.replace("unit_price", "Unit Price"),
    "all quoted": '"id","title","unit_price"\n"1","Café","9.50"\n"2","Emma","12.00"\n',
    "spaces": 'id, title, unit_price\n1, "Café" , 9.50\n2 , Emma , 12.00\n',
    "total": CLEAN + "Total,,21.50\n\n",
    "short total": CLEAN + "TOTAL:,21.50\n",
    "header again": CLEAN.replace("2,Emma", "id,title,unit_price\n2,Emma"),
    "two files joined": CLEAN.replace("2,Emma", "\ufeffid,title,unit_price\n2,Emma"),
    "ctrl-z": CLEAN + "\x1a",
    "index column": ",id,title,unit_price\n0,1,Café,9.5\n1,2,Emma,12\n",
    **{encoding: CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16")},
    "utf-16-be": ("\ufeff" + CLEAN).encode("utf-16-be"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_an_ordinary_form_gives_the_clean_result(db, form):
    db.create(TABLE)
    assert counts(db.load(SAVED_AS[form])) == {"inserted": 2}
    assert db.rows() == ROWS


@pytest.mark.parametrize(
    ("line", "title"),
    [
        ('1,"Emma" by Austen,1', '"Emma" by Austen'),
        ('1, "x, y",1', "x, y"),
        ('1,a 12" record,1', 'a 12" record'),
        ('1,"two\r\nlines",1', "two\r\nlines"),
        ("1,Total,1", "Total"),
        ("1,0€,1", "0€"),
    ],
)
def test_a_cell_keeps_its_text(db, line, title):
    db.create(TABLE)
    db.load(f"id,title,unit_price\n{line}\n")
    assert db.rows("title") == [(title,)]


def test_a_quoted_line_end_survives_the_end_of_a_block(db):
    db.create(TABLE)
    db.load("id,title\n" + "".join(f'{n},"a\r\nb"\r\n' for n in range(120_000)), batch_rows=70)
    assert db.run("select title, count(*) from t group by 1") == [("a\r\nb", 120_000)]


def test_a_ragged_row_is_a_reject_with_its_spreadsheet_row_number(db):
    db.create(TABLE)
    lines = [
        "A title",
        "id,title,unit_price",
        '1,"two\nlines",1',
        "",
        "2,Salt, Pepper,",
        "3,4",
        '4,"a "b" c",1',
        "5,ok,x",
        '6,"12" vinyl",1',
    ]
    assert counts(db.load("\n".join(lines), max_rejected=5)) == {"inserted": 1, "rejected": 5}
    assert [(row, reason.split(";")[0]) for row, _, _, reason in db.rejects()] == [
        (5, "has more cells than the header"),
        (6, "has fewer cells than the header"),
        (7, "has a stray quote"),
        (8, "is not a number"),
        (9, "has a stray quote"),
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('id,title\n1,"never closed\n2,b\n3,c\n', "row 2: a quote is never closed"),
        ('id,title\n1,"never closed\n2,"b"\n', "row 2: a quote is never closed"),
        ('id,title\n1,"cut sho', "row 2: a quote is never closed"),
        ('"Stock list\n' + CLEAN, "row 1: a quote is never closed"),
        ("", "is empty"),
        ("\n\n", "is empty"),
        ("<!DOCTYPE html>\n<title>403</title>", "HTML"),
        ("1,Emma,12\n", "names a column"),
        ("id,title,title\n1,a,b\n", "both headed"),
        ("id,Unit Price,unit_price\n1,2,3\n", "both name the column unit_price"),
        (CLEAN.encode() + b"3,a,1\n" * 300_000 + b"4,\xe9,1\n", "encoding="),
        (CLEAN.replace("é", "e").encode("utf-16-le"), "encoding="),
        (CLEAN.encode() + b"3,\xe9,1\n", "encoding="),
        ("id,title\n1,Война\n".encode("cp1251"), "encoding="),
        (b"\xd0\xcf\x11\xe0" + bytes(99), "password-protected"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_refusal_names_its_cause(db, content, cause):
    db.create(TABLE)
    assert cause in db.refusal(content, max_rejected=9).headline


@pytest.mark.parametrize(("lines", "loaded"), [("1,12,50,", []), ("1,a, b,\n2,c, d,\n3,Homer,", [(3, "Homer", None)])])
def test_a_few_long_rows_are_no_habit_of_trailing_separators(db, lines, loaded):
    db.create("id integer, title text, note text")
    db.load(f"id,title,note\n{lines}\n", max_rejected=2)
    assert db.rows() == loaded


def test_a_header_with_no_rows_loads_nothing(db):
    db.create(TABLE)
    assert db.load("id,title,unit_price\n").read == 0


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_first_accent_may_come_late(db, encoding):
    db.create(TABLE)
    content = "id,title\n" + "".join(f"{n},plain text\n" for n in range(1, 150_000)) + "0,Brontë – “Shirley”\n"
    assert db.load(content.encode(encoding), encoding="cp1252").encoding == encoding
    assert db.one("select title from t where id = 0") == "Brontë – “Shirley”"


def test_another_encoding_can_be_named(db):
    db.create(TABLE)
    db.load("id,title\n1,Война и мир\n".encode("cp1251"), encoding="cp1251")
    assert db.rows("title") == [("Война и мир",)]


def read(text, block_size):
    blocks = ["a,b\n", *("".join(text.splitlines(True)[n : n + block_size]) for n in range(0, len(text), block_size))]
    try:
        batches = list(delimited.read_delimited(filter(None, blocks), ReadContext(frozenset("ab")), "file", Options()))
    except Refusal as refusal:
        return str(refusal)
    rows = [
        (n, raw) for batch in batches for n, raw in zip(batch.rows, batch.raw(np.arange(len(batch.rows))), strict=True)
    ]
    trimmed = [(n, [cell.strip() for cell in raw.values()]) for n, raw in rows]
    return [row for row in trimmed if any(row[1])], [broken for batch in batches for broken in batch.broken]


@settings(max_examples=600)
@given(
    st.lists(st.sampled_from(['"', ",", "\n", "\r\n", "\r", " ", "x", '"y",', 'x,"y"\n', "é,\n"])), st.integers(1, 4)
)
def test_the_quick_reader_agrees_with_the_strict_one(monkeypatch, pieces, block_size):
    monkeypatch.setattr(delimited, "_SAMPLE_CHARACTERS", 1)
    quick = read("".join(pieces), block_size)
    with monkeypatch.context() as patch:
        patch.setattr(delimited, "_from_well_formed", lambda *_: None)
        assert quick == read("".join(pieces), 99)
