import pytest

from bookshop_ingest.common.options import Options
from bookshop_ingest.feeds.describe import describe
from bookshop_ingest.postgres.ddl import parse_ddl
from bookshop_ingest.sources.files.stores import LocalFiles
from tests.support.files import as_csv, as_json_lines, as_xlsx

ROWS = [
    ("ISBN", "Book Title", "unitPrice", "Order", "Postcode", "Sold on", "In stock"),
    ("0-306-40615-2", "Emma", "12,50", "3", "01234", "31.01.2026", "yes"),
    ("9780804429573", "1984", "1.234,00", "4", "99999", "01.02.2026", "no"),
]


@pytest.mark.parametrize(
    "content",
    [as_csv([("Price list",), (), *ROWS], delimiter=";"), as_xlsx(ROWS), as_json_lines(ROWS)],
    ids=["csv", "xlsx", "jsonl"],
)
def test_the_described_table_takes_its_file(db, content):
    path = db.write(content, "Acme Prices.dat")
    table = parse_ddl("acme.sql", describe(LocalFiles().file(path), Options()))
    assert (table.table, table.definition[1:-1].strip().replace("18, 2", "18,2").split(", ")) == (
        "raw.acme_prices",
        [
            "isbn bookshop_meta.isbn primary key",
            "book_title text",
            "unit_price numeric(18,2)",
            '"order" bigint',
            "postcode text",
            "sold_on date",
            "in_stock boolean",
            "_load_id bigint",
        ],
    )
    assert db.load(path, table=table).inserted == 2


def test_a_doubt_is_named_beside_its_column(db):
    assert "date,  -- ambiguous: pass date_order=" in describe(
        LocalFiles().file(db.write("day\n03/04/2026\n")), Options()
    )


def test_awkward_headers_give_a_table_that_takes_the_file(db):
    path = db.write("_id,Discount %,Discount,Phone,Price,price\na,5,1,+4915112345,1,2\n")
    db.load(path, table=parse_ddl("a.sql", describe(LocalFiles().file(path), Options(), "t")))
    assert db.rows() == [("a", 5, 1, "+4915112345", 1, 2, 1)]


def test_one_bad_value_is_named_and_does_not_make_a_column_text(db):
    ddl = describe(LocalFiles().file(db.write("n\n1\n2\nn/a\n3\n4\n")), Options())
    assert 'bigint,  -- 1 would be rejected, such as "n/a"' in ddl
