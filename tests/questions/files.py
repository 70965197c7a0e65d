"""For each question about files, a short story that ends in it."""

from datetime import UTC, datetime
from functools import partial

from bookshop_ingest.common.questions import Question

PRICES = "sku text primary key, price integer, _load_id bigint"
SALES = "day date, store text, sku text, _load_id bigint"


def prices(skus="abcd", price=1):
    return "sku,price\n" + "".join(f"{sku},{price}\n" for sku in skus)


def sales(*days, store="leeds", skus="abcdef"):
    return "day,store,sku\n" + "".join(f"2025-12-0{day},{store},{sku}\n" for day in days for sku in skus)


def story(columns, loaded, then, **options):
    """Some files load, one run for each, and then others come."""

    def set_up(request):
        db, s3 = request.getfixturevalue("db"), request.getfixturevalue("s3")
        db.create(columns)
        for name, content in loaded.items():
            s3.put(name, content)
            s3.load(db, **options)
        for name, content in then.items():
            s3.put(name, content)
        return lambda **answer: s3.load(db, **options | answer)

    return set_up


def archived_with_a_change(request):
    run, s3 = story(SALES, {"sales_1.csv": sales(1)}, {})(request), request.getfixturevalue("s3")
    s3.delete("sales_1.csv")
    s3.put("archive/sales_1.csv", sales(1, skus="uvwxyz"))
    return run


def late_after_a_load_with_no_trace(request):
    db, s3 = request.getfixturevalue("db"), request.getfixturevalue("s3")
    run = story(PRICES, {"p_2025-12-02.csv": prices(price=2)}, {})(request)
    db.run("delete from bookshop_meta.traces; alter table t drop _load_id")
    s3.put("p_2025-12-01.csv", prices(price=1))
    return run


def list_beside_another_feed(request):
    db, s3 = request.getfixturevalue("db"), request.getfixturevalue("s3")
    db.create(PRICES)
    s3.put("changes/1.csv", prices("z"))
    s3.load(db, "changes/")
    s3.put("list/1.csv", prices())
    return partial(s3.load, db, "list/", snapshot=True)


def restored_from_a_dump(request):
    db, s3 = request.getfixturevalue("db"), request.getfixturevalue("s3")
    run = story(PRICES, {"1.csv": prices("ab")}, {"2.csv": prices("cd")})(request)
    db.run("create table dump as table t")
    run()
    db.run("truncate t; insert into t table dump")
    s3.put("3.csv", prices("e"), datetime(2026, 2, 1, tzinfo=UTC))
    return run


SCENARIOS = {
    Question.TOO_SHORT: story(PRICES, {}, {"1.csv": prices("a")}, min_rows=3),
    Question.MAYBE_CUT: story(PRICES, {"1.csv": prices()}, {"2.csv": prices("abc").rstrip()}, snapshot=True),
    Question.MAYBE_A_PART: story(PRICES, {}, {"a.csv": prices("abcd"), "b.csv": prices("efgh")}, snapshot=True),
    Question.DELETIONS: story(PRICES, {"1.csv": prices()}, {"2.csv": prices("a")}, snapshot=True),
    Question.REPEAT: story(SALES, {"1.csv": sales(1)}, {"2.csv": sales(1)}),
    Question.CHANGED: story(SALES, {"1.csv": sales(1)}, {"1.csv": sales(1, skus="uvwxyz")}),
    Question.OVERLAP: story(SALES, {"1.csv": sales(1, 2, 3)}, {"2.csv": sales(3, 4, 5)}),
    Question.MAYBE_A_CORRECTION: archived_with_a_change,
    Question.ORDER: story(PRICES, {}, {"delta_10.csv": prices(price=10), "delta_9.csv": prices(price=9)}),
    Question.DAY_OR_MONTH: story(PRICES, {}, {"p_01-12-2025.csv": prices(), "p_02-11-2025.csv": prices(price=2)}),
    Question.DATED_AHEAD: story(PRICES, {}, {"p_2026-01-05.csv": prices()}),
    Question.OLD_DATE: story(
        PRICES, {"p_2025-12-31.csv": prices()}, {"p_2025-01-02.csv": prices(price=2)}, snapshot=True
    ),
    Question.MAYBE_OLDER: late_after_a_load_with_no_trace,
    Question.BEFORE_HISTORY: story(
        PRICES, {"p_2025-12-02.csv": prices()}, {"p_2025-12-01.csv": prices(price=2)}, history=True
    ),
    Question.OTHER_ROWS: story(SALES, {"leeds.csv": sales(1)}, {"york.csv": sales(1, store="york")}, replace_by="day"),
    Question.GAP: story(
        SALES,
        {"s_2025-12-06.csv": sales(1, 2, 3, 4, 5, 6, skus="a")},
        {"s_2025-12-07.csv": sales(1, 2, 4, 5, 6, 7, skus="a")},
        replace_by="day",
    ),
    Question.OTHER_FEED: list_beside_another_feed,
    Question.TABLE_CHANGED: restored_from_a_dump,
}
