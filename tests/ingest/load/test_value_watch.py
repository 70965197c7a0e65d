"""A list in pence, and a column that would be emptied."""

from decimal import Decimal

import pytest

from bookshop_ingest.common.errors import Doubt
from tests.support.files import as_csv, as_json_lines, as_parquet, as_xlsx

PRICES = [Decimal(text) for text in ("12.22", "7.99", "9.50", "25.00", "4.99", "18.75", "6.49", "14.99")]
KEYED = "sku text primary key, price numeric, title text, _load_id bigint"
HEADER = ("sku", "price", "title")


def rows(factor=1, first=0, title="Emma"):
    return [(f"B{n}", (price * Decimal(str(factor))).normalize() + 0, title) for n, price in enumerate(PRICES, first)]


def prices(db):
    return [price for _, price in db.rows("sku, price")]


class Partner:
    """Sends a file a day."""

    def __init__(self, db, s3):
        self.db, self.s3, self.day = db, s3, 0

    def sends(self, rows, save=as_csv, **options):
        self.day += 1
        self.s3.put(f"prices_2025-12-{self.day:02}", save([HEADER, *rows]))
        return self.s3.load(self.db, **options)

    def is_asked(self, rows, save=as_csv, **options):
        before = self.db.rows()
        with pytest.raises(Doubt) as asked:
            self.sends(rows, save, **options)
        assert (asked.value.question, self.db.rows()) == ("values that jump", before)
        return asked.value


@pytest.fixture
def partner(db, s3):
    db.create(KEYED)
    return Partner(db, s3)


@pytest.mark.parametrize(
    ("save", "options"),
    [(as_csv, {}), (as_xlsx, {"snapshot": True}), (as_json_lines, {"history": True}), (as_parquet, {})],
)
def test_a_list_in_pence_is_asked_about_and_its_correction_loads(db, s3, partner, save, options):
    partner.sends(rows(), save, **options)
    asked = partner.is_asked(rows(100), save, **options)
    assert "price is about 100 times as large as before" in asked.headline
    assert "1222" not in asked.headline
    assert asked.details[0] == 'price of "B0" was 12.22, and would be 1222'
    partner.day -= 1
    partner.sends(rows(2), save, **options)
    assert prices(db) == [2 * price for price in PRICES]


@pytest.mark.parametrize(
    ("factor", "words"), [(1_000, "1,000 times as large"), (0.01, "100 times smaller"), (0.001, "1,000 times smaller")]
)
def test_the_refusal_gives_the_factor(partner, factor, words):
    partner.sends(rows())
    assert words in partner.is_asked(rows(factor)).headline


@pytest.mark.parametrize("options", [{}, {"replace_by": "title"}])
def test_rows_with_no_key_are_compared_with_the_last_deliveries(db, partner, options):
    db.create(KEYED.replace("primary key", ""))
    partner.sends(rows(), **options)
    asked = partner.is_asked(rows(100, first=10, title="Odes"), **options)
    assert asked.details[0] == "The median of price was about 9.5, and is now about 950"


def test_an_acceptance_makes_the_new_level_the_usual_one(db, s3, partner):
    partner.sends([*rows(), *rows(first=10)])
    db.accept(partner.is_asked(rows(100)).load_id)
    s3.load(db)
    assert partner.sends(rows(100, first=10)).updated == 8
    partner.is_asked(rows(title="Odes"))


def test_an_undone_delivery_no_longer_sets_the_level(db, s3, partner):
    partner.sends(rows())
    db.accept(partner.is_asked(rows(100)).load_id)
    db.undo(s3.load(db).load_ids[0])
    assert partner.sends(rows(first=10)).inserted == 8


def test_the_feed_can_end_the_watch_or_declare_the_pence(db, s3, partner):
    partner.sends(rows())
    assert 'implied_decimals={"price": 2}' in str(partner.is_asked(rows(100, title="Odes")))
    s3.load(db, implied_decimals={"price": 2})
    assert prices(db) == PRICES
    assert partner.sends(rows(1_000), watch_values=False).updated == 8


def test_a_reload_mends_what_was_misread(db, s3, partner):
    partner.sends(rows(100))
    s3.load(db, implied_decimals={"price": 2}, reload=True)
    assert prices(db) == PRICES
    assert partner.sends(rows(100, first=10), implied_decimals={"price": 2}).inserted == 8


@pytest.mark.parametrize(
    "second", [rows(10), rows(100)[:4], [*rows(100)[:3], *rows()[3:]]], ids=["tenfold", "few", "a minority"]
)
def test_less_is_no_jump(partner, second):
    partner.sends(rows())
    assert partner.sends(second).updated


def test_dear_rows_that_were_always_dear_are_no_jump(partner):
    partner.sends([*rows(), *rows(first=10), *rows(100, first=20)])
    assert partner.sends(rows(100, first=20, title="Odes")).updated == 8


def test_values_that_give_way_are_not_asked_about(db, s3, partner):
    partner.sends(rows())
    s3.put("prices_2025-11-30", as_csv([HEADER, *rows(100)]))
    assert s3.load(db).superseded == 8


def test_a_version_a_foreign_key_and_an_id_are_no_amounts(db):
    shops = "create table shops as select generate_series(1, 1000) as id; alter table shops add primary key (id)"
    db.create("sku text primary key, shop integer references shops, revision integer, till_id integer", before=shops)
    for factor in (1, 100):
        content = as_csv([("sku", "shop", "revision", "till_id"), *((n, *[n * factor] * 3) for n in range(1, 9))])
        db.load(content, version_column="revision", totals=False)
    assert db.one("select max(shop) from t") == 800


def test_a_column_that_was_always_filled_is_not_emptied_unasked(db, s3, partner):
    partner.sends(rows())
    asked = partner.is_asked(rows(title=""))
    assert "title is empty, though it has always been filled" in asked.headline
    db.accept(asked.load_id)
    s3.load(db)
    partner.sends(rows(2))
    assert partner.sends(rows(3, title="")).updated == 8


def test_new_rows_may_be_empty_until_filling_is_a_habit_and_a_file_may_lack_the_column(db, s3, partner):
    for first in (0, 10, 20):
        partner.sends(rows(first=first))
    s3.put("prices_2025-12-03b", as_csv([HEADER[:2], *(row[:2] for row in rows(2))]))
    assert s3.load(db).updated == 8
    partner.is_asked(rows(first=30, title=""))


def test_a_long_list_is_watched_through_the_row_cache(partner):
    def long(factor):
        return [(f"B{n}", (n % 50 + 1) * factor, "A title of some length") for n in range(12_000)]

    partner.sends(long(1))
    assert partner.sends([*long(100)[:3_000], *long(1)[3_000:]]).updated == 3_000
    partner.is_asked(long(1_000))


def test_records_are_watched_and_an_acceptance_holds_for_one_read(db):
    def read(factor):
        return db.load_records([dict(zip(HEADER, row, strict=True)) for row in rows(factor)])

    db.create(KEYED)
    read(1)
    with pytest.raises(Doubt, match="price is about 100 times") as asked:
        read(100)
    db.accept(asked.value.load_id)
    assert read(100).updated == 8
    with pytest.raises(Doubt, match="100 times smaller"):
        read(1)


def test_a_child_table_is_watched_and_may_have_implied_decimals(db):
    def read(factor, **options):
        orders = [{"id": sku, "price": 1, "lines": [{"price": price}]} for sku, price, _ in rows(factor)]
        return db.load_records(orders, children={"lines": "lines"}, **options)

    db.create("id text primary key, price numeric")
    db.run("create table lines (id text not null references t, price numeric)")
    read(1)
    with pytest.raises(Doubt, match=r"lines\.price is about 100 times"):
        read(100)
    read(100, implied_decimals={"lines.price": 2})
    assert db.run("select t.price, lines.price from t join lines using (id) order by id") == [(1, n) for n in PRICES]
