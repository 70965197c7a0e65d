"""A feed for each question about a delivery's rows and values."""

from bookshop_ingest.common.questions import Question
from tests.support.files import as_csv

PRICES = [("A", 1222), ("B", 799), ("C", 950), ("D", 2500), ("E", 499), ("F", 1875)]


def a_row_holds_the_sums_of_the_others(request):
    db, s3 = request.getfixturevalue("db"), request.getfixturevalue("s3")
    db.create("title text, amount numeric, _load_id bigint")
    s3.put("sales.csv", "title,amount\nEmma,12.22\nOdes,40.17\nDune,7.31\nSumme,59.70\n")
    return lambda **options: s3.load(db, **options)


def a_price_list_comes_in_pence(request):
    db, s3 = request.getfixturevalue("db"), request.getfixturevalue("s3")
    db.create("sku text primary key, price numeric, _load_id bigint")
    s3.put("prices_2025-12-01.csv", as_csv([("sku", "price"), *((sku, pence / 100) for sku, pence in PRICES)]))
    s3.load(db)
    s3.put("prices_2025-12-02.csv", as_csv([("sku", "price"), *PRICES]))
    return lambda **options: s3.load(db, **options)


SCENARIOS = {Question.TOTALS: a_row_holds_the_sums_of_the_others, Question.VALUES_JUMP: a_price_list_comes_in_pence}
