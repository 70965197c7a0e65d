"""What `describe` suggests holds its sample, and the next file of that kind, value for value."""

import ast
import random
from datetime import date, timedelta
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bookshop_ingest.common.options import Options
from bookshop_ingest.drafting.file import describe
from bookshop_ingest.postgres.ddl import parse_ddl
from bookshop_ingest.sources.files.stores import LocalFiles
from bookshop_local.cli import main
from tests.support.files import as_csv, as_json_lines, as_xlsx

ROWS = [
    ("ISBN", "Book Title", "unitPrice", "Order", "Postcode", "Sold on", "In stock"),
    ("0-306-40615-2", "Emma", "12,50", "3", "01234", "31.01.2026", "yes"),
    ("9780804429573", "1984", "1.234,00", "4", "99999", "01.02.2026", "no"),
]


def described(db, content, name="t.csv"):
    """The table file, and the options of the entry in its comment."""
    text = describe(LocalFiles().file(db.write(content, name)), Options(), None if name != "t.csv" else "t")
    entry = "".join(line[2:] for line in text.splitlines() if line.startswith("--     "))
    [options] = ast.literal_eval(f"{{{entry}}}").values()
    return text, {name: value for name, value in options.items() if name not in ("prefix", "table")}


def load_as_described(db, *contents):
    text, options = described(db, contents[0])
    for content in contents:
        db.load(content, table=parse_ddl("t.sql", text), **options)
    return [row[:-1] for row in db.run("select * from t order by ctid")]


@pytest.mark.parametrize(
    "content",
    [as_csv([("Price list",), (), *ROWS], delimiter=";"), as_xlsx(ROWS), as_json_lines(ROWS)],
    ids=["csv", "xlsx", "jsonl"],
)
def test_the_described_table_takes_its_file(db, content):
    text, options = described(db, content, "Acme Prices.dat")
    table = parse_ddl("acme.sql", text)
    assert (table.table, table.definition[1:-1].strip(), options) == (
        "raw.acme_prices",
        'isbn text, book_title text, unit_price numeric, "order" numeric, postcode text, sold_on date, '
        "in_stock boolean, _load_id bigint",
        {"date_order": "dmy", "decimal": ","},
    )
    assert "-- If isbn is unique in all files" in text
    assert db.load(content, table=table, **options).inserted == 2


@pytest.mark.parametrize(
    ("today", "tomorrow"),
    [("90210", "02134"), ("712345678904", "012345678905"), ("005.10", "005.1"), ("12E3", "12F3"), ("NO", "SE")],
)
def test_what_is_shaped_like_a_code_stays_text(db, today, tomorrow):
    assert load_as_described(db, f"a\n{today}\n", f"a\n{tomorrow}\n") == [(today,), (tomorrow,)]


def test_tomorrow_does_not_overwrite_today(db):
    assert load_as_described(db, "sku,qty\nA,1\n", "sku,qty\nA,2.5\n") == [("A", 1), ("A", Decimal("2.5"))]


@pytest.mark.parametrize(
    ("content", "remark"),
    [
        ("day\n03/04/2026\n", "can be read two ways; make it date, and pass date_order="),
        ("n\n1\n2\nn/a\n3\n4\n", 'numeric but for "n/a"'),
        ("A,10.00\nB,5.50\n", "seems to have no header"),
        ("Emma,Austen\nOdes,Keats\n", "If it has no header"),
        ("a,b\n1,2\nThe end {{ x }}\n", 'unless ignore_rows= has them: "The end { { x }}"'),
    ],
)
def test_a_comment_says_what_the_file_leaves_open(db, content, remark):
    assert remark in described(db, content)[0]


@pytest.mark.parametrize(
    "content",
    [
        "A,10.00\nB,5.50\nC,3.25\n",
        "t~|~n\nA~|~10.00\nB~|~5.50\nC~|~3.25\n",
        "'t'~'n'\n'A'~10.00\n'B'~5.50\n'C'~3.25\n",
        't,n,note\nA,10.00,"a \\"b\\""\nB,5.50\nC,3.25,c\n',
        f"{'t' * 70},xmin\nA,10.00\nB,5.50\nC,3.25\n",
    ],
    ids=range(5),
)
def test_the_entry_has_the_options_that_the_file_needs(db, content):
    assert [(row[0], float(row[1])) for row in load_as_described(db, content)] == [("A", 10), ("B", 5.5), ("C", 3.25)]


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("Region,2024,2025\nNorth,10,20\n", [("North", 10, 20)]),
        ("Region,2026-02,2026-01\nNorth,10,20\n", [("North", 10, 20)]),
        ("Woolf,1925,1927\nJoyce,1914,1922\n", [("Woolf", 1925, 1927), ("Joyce", 1914, 1922)]),
        ("a|1|\nb|2|\n", [("a", 1), ("b", 2)]),
    ],
)
def test_years_may_be_headings_and_other_figures_are_data(db, content, rows):
    assert load_as_described(db, content) == rows


def test_a_flag_takes_two_dashes_as_its_text(db, capsys):
    path = db.write("sku--qty\nA--1\n")
    assert main(["describe", str(path), "--separator=--", "--null-value=--", "--null-value=n/a"]) == 0
    assert {'"separator": "--",', '"null_values": ["--", "n/a"],'} <= {
        line.lstrip("- ") for line in capsys.readouterr().out.splitlines()
    }


@pytest.mark.parametrize(
    ("last", "answer"),
    [
        (",18.75,7", {"totals": True}),
        ("TRAILER,,3", {"control_row": ["TRAILER", "", "{rows}"]}),
        ("End of report 1,,", {"ignore_rows": ["End of report *"]}),
    ],
)
def test_an_answer_that_drops_rows_is_named_but_left_to_the_user(db, last, answer):
    content = f"t,n,q\nA,10.00,1\nB,5.50,2\nC,3.25,4\n{last}\n"
    text, options = described(db, content)
    [(name, value)] = answer.items()
    assert not options.keys() & {"totals", "control_row", "ignore_rows"}
    assert "totals=False" in text
    assert f"{name}={value!r}" in text
    assert db.load(content, table=parse_ddl("t.sql", text), **options, **answer).inserted == 3


def test_implied_decimals_make_a_column_numeric(db):
    options = Options(widths={"sku": 2, "amount": 7}, implied_decimals={"amount": 2})
    text = describe(LocalFiles().file(db.write("A10017711\n")), options, "t")
    assert ("amount numeric" in " ".join(text.split()), '"implied_decimals": {"amount": 2}' in text) == (True, True)


def test_awkward_headers_give_a_table_that_takes_the_file(db):
    content = "_id,Discount %,Discount,Phone,Price,price\na,5,1,+4915112345,1,2\n"
    assert load_as_described(db, content) == [("a", 5, 1, "+4915112345", 1, 2)]


def test_all_of_a_long_file_counts(db):
    assert load_as_described(db, "n\n" + "1\n" * 1_100_000 + "007\n")[-1] == ("007",)


def day(chance):
    return date(2026, 1, 1) + timedelta(chance.randrange(400))


def amount(chance):
    return Decimal(chance.randrange(-500, 500_000)) / chance.choice([1, 10, 100])


# For each kind of column: how a value is made, and how it is written.
KINDS = {
    "postcode": (lambda chance: f"{chance.randrange(9_000, 14_000):05}", str),
    "upc": (lambda chance: f"{chance.randrange(2 * 10**11):012}", str),
    "dewey": (lambda chance: f"{chance.randrange(100):03}.{chance.randrange(100):02}", str),
    "title": (lambda chance: chance.choice(["Emma", "Salt, Pepper", 'A 12" record', "Catch-22"]), str),
    "quantity": (lambda chance: Decimal(chance.randrange(200)), str),
    "amount": (amount, str),
    "day": (day, date.isoformat),
    "their day": (day, lambda value: f"{value:%d/%m/%Y}"),
    "flag": (lambda chance: chance.random() < 0.5, lambda value: str(value).upper()),
}


@settings(max_examples=15)
@given(st.lists(st.sampled_from(list(KINDS)), min_size=1, max_size=5, unique=True), st.integers(0, 10**6))
def test_any_sample_and_the_next_file_are_stored_value_for_value(db, kinds, seed):
    chance = random.Random(seed)
    days = [[[KINDS[kind][0](chance) for kind in kinds] for _ in range(chance.randint(1, 6))] for _ in range(2)]
    names = [f"field_{letter}" for letter, _ in zip("abcde", kinds, strict=False)]
    written = [
        [[KINDS[kind][1](value) for kind, value in zip(kinds, row, strict=True)] for row in rows] for rows in days
    ]
    db.reset()
    stored = load_as_described(
        db,
        *(
            as_csv([["line", *names], *([f"{n}-{m}x", *row] for m, row in enumerate(rows))])
            for n, rows in enumerate(written)
        ),
    )
    for row, values, texts in zip(stored, days[0] + days[1], written[0] + written[1], strict=True):
        assert all(
            cell in (value, text) or str(cell) == text for cell, value, text in zip(row[1:], values, texts, strict=True)
        )
