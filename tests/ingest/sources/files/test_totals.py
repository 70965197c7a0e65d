"""Totals in any language, footers, and control rows."""

import random
import time
from decimal import Decimal

import pytest

from bookshop_ingest.cells.batches import ReadContext
from bookshop_ingest.common.errors import Doubt, Refusal
from bookshop_ingest.common.options import Options
from bookshop_ingest.sources.files.delimited import read_delimited
from bookshop_ingest.sources.files.rows import data_rows
from tests.support.database import counts
from tests.support.files import as_csv, as_json_lines, as_xlsx, as_zip
from tests.support.ordinary import ordinary_rows

HEADER = ("title", "amount", "qty")
A, B, C, D, E = ("A", "10.00", 1), ("B", "5.50", 2), ("C", "3.25", 4), ("D", "1.00", 1), ("E", "8.40", 3)
REPORTS = {
    "no label": [A, B, C, ("", "18.75", 7)],
    "German": [A, B, C, ("Summe", "18.75", 7)],
    "Japanese, on top": [("合計", "28.15", 11), A, B, C, D, E],
    "sorted in": [A, B, ("Celkem", "18.75", 7), C],
    "only one figure": [A, B, C, ("Totaal", "18.75", "")],
    "subtotals": [A, B, ("", "15.50", 3), C, D, ("", "4.25", 5)],
    "subtotals on top": [("", "15.50", 3), A, B, ("", "4.25", 5), C, D],
    "a group of one, and a grand total": [
        *(A, B, ("Summe Leeds", "15.50", 3), C, D, ("Summe York", "4.25", 5), E, ("Summe Hull", "8.40", 3)),
        ("Gesamt", "28.15", 11),
    ],
    "subtotals and an English total": [A, B, ("", "15.50", 3), C, D, ("", "4.25", 5), ("Total", "19.75", 8)],
    "English, on top": [("Total", "18.75", 7), A, B, C],
    "rounded to pounds": [A, B, C, E, ("", "27", 10)],
    "a penny out": [A, B, C, E, ("", "27.16", 10)],
}
TRAILER = {"control_row": ["TRL", "{rows}", "{amount}"]}


@pytest.fixture
def table(db):
    db.create("title text, amount numeric, qty integer, _load_id bigint")


def titles(db):
    return "".join(title or "?" for (title,) in db.rows("title"))


@pytest.mark.usefixtures("table")
class TestTotals:
    @pytest.mark.parametrize(("save", "batch_rows"), [(as_csv, 5_000), (as_xlsx, 1)])
    @pytest.mark.parametrize("report", REPORTS)
    def test_a_total_is_refused_until_the_feed_says_to_pass_over_it(self, db, report, save, batch_rows):
        content = save([HEADER, *REPORTS[report]])
        assert "totals=True" in db.refusal(content, batch_rows=batch_rows, max_rejected=9).headline
        db.load(content, totals=True, batch_rows=batch_rows)
        assert titles(db) == "".join(row[0] for row in REPORTS[report] if row in (A, B, C, D, E))

    @pytest.mark.parametrize("last", [("", "18.75", 7), ("Total", "18.75", 7), ("End", "", ""), ("TRAILER", "", 3)])
    def test_the_feed_can_say_that_every_row_is_data(self, db, last):
        assert db.load(as_csv([HEADER, A, B, C, last]), totals=False).inserted == 4

    def test_a_total_in_local_spelling_is_found(self, db):
        content = "title;amount;qty\nA;950,00 €;1\nB;1.250,50 €;2\nC;3,25 €;4\nSomme;2.203,75 €;7\n"
        assert "totals=True" in db.refusal(content).headline

    @pytest.mark.parametrize("place", [0, 20_000, 40_000])
    def test_a_total_is_found_in_a_long_file(self, db, place):
        rows = [(f"Book {n}", f"{n % 97}.25", n % 5) for n in range(40_000)]
        rows.insert(place, ("Summe", sum(Decimal(row[1]) for row in rows), sum(row[2] for row in rows)))
        content = as_csv([HEADER, *rows])
        assert f"row {place + 2} holds the sums" in db.refusal(content, batch_rows=500).headline
        assert db.load(content, totals=True).inserted == 40_000

    def test_subtotals_of_long_groups_are_found(self, db):
        group = [(f"Book {n}", f"{n % 97}.25", 1) for n in range(1_000)]
        subtotal = ("", sum(Decimal(row[1]) for row in group), 1_000)
        assert "row 1002 holds the sums" in db.refusal(as_csv([HEADER, *group, subtotal, *group, subtotal])).headline

    @pytest.mark.parametrize("totals", [None, True])
    @pytest.mark.parametrize("label", ["Total", ""])
    def test_a_total_with_one_wrong_figure_is_refused(self, db, label, totals):
        content = as_csv([HEADER, A, B, C, E, (label, "27.15", 1_010)])
        assert "ask for the file again" in db.refusal(content, totals=totals).headline
        assert "totals=True" not in db.refusal(content, totals=True).headline
        assert db.load(content, totals=True, columns={"qty": None}).inserted == 4

    def test_a_total_may_give_a_mean_or_a_count(self, db):
        assert db.load(as_csv([HEADER, A, B, C, ("Total", "6.25", 7)])).inserted == 3

    @pytest.mark.parametrize(
        "rows",
        [
            [("A", "", 1), ("B", "", 1), ("C", "", 2)],
            [("A", "9.99", 1), ("B", "9.99", 1), ("C", "19.98", 2)],
            [("A", "4.99", 1), ("B", "6.99", 1), ("C", "11.98", 2)],
            [("A", "9.37", 1), ("A", "-9.37", -1), ("B", "5.13", 1), ("B", "5.13", 1)],
            [A, B, C, ("Total Recall", "7.99", 1)],
            [A, B, C, ("D", "", 2)],
        ],
    )
    def test_chance_raises_no_alarm(self, db, rows):
        assert db.load(as_csv([HEADER, *rows])).inserted == len(rows)

    def test_with_totals_declared_a_small_day_needs_no_proof_but_one_row_does(self, db):
        assert db.load(as_csv([HEADER, D, ("B", "1.00", 1), ("Summe", "2.00", 2)]), totals=True).inserted == 2
        assert db.load(as_csv([HEADER, ("Summe", "0.00", 0)]), totals=True).inserted == 0
        content = as_csv([HEADER, E, ("Summe", *E[1:])])
        assert "ignore_rows=" in db.refusal(content, totals=True).headline
        assert db.load(content, totals=True, ignore_rows=["Summe"]).inserted == 1

    @pytest.mark.parametrize(("label", "options"), [("Total", {}), ("Summe", {"totals": True})])
    def test_a_file_that_lacks_its_feeds_usual_total_may_be_cut(self, db, s3, label, options):
        s3.put("1.csv", as_csv([HEADER, A, B, (label, "15.50", 3)]))
        s3.put("2.csv", as_csv([HEADER, C, D, (label, "4.25", 5)]))
        s3.put("3.csv", as_csv([HEADER]))
        s3.put("4.csv", as_csv([HEADER, E]))
        with pytest.raises(Refusal, match=r"4\.csv lacks the total") as refused:
            s3.load(db, **options)
        db.accept(refused.value.load_id)
        s3.put("5.csv", as_csv([HEADER, ("F", 1, 1)]))
        s3.load(db, **options)
        assert titles(db) == "ABCDEF"


JOURNAL = "account,amount\nSales,100.10\nVAT,20.02\nBank,120.12\nSales,53.35\nVAT,10.67\nBank,64.02\n"
PAYOUT = "account,amount\ncharge,12.22\ncharge,40.17\ncharge,7.31\npayout,59.70\n"
# Each is the rows of some stores, and then their total.
PLAIN_TOTALS = {
    "an average and a margin": "N,1200,9.50,31\nS,800,11.25,28\nE,450,8.00,35\nAll stores,2450,9.68,30.8",
    "rows that were rounded": "N,1203,,\nS,811,,\nE,457,,\nW,95,,\nAll stores,2567,,",
    "tenths that were rounded": "N,120.3,,\nS,81.1,,\nE,45.7,,\nAll stores,247.2,,",
    "a total that was rounded": "N,1203.17,,\nS,811.42,,\nE,457.06,,\nAll stores,2472,,",
    "a closing balance": "N,10.00,110.00,\nS,5.50,115.50,\nE,3.25,118.75,\nTotal,18.75,118.75,",
    "a figure that only the total has": "N,10.17,,\nS,5.50,,\nE,3.25,,\nTotal,18.92,118.92,",
}


class TestAskingOnce:
    @pytest.mark.parametrize("content", [JOURNAL, PAYOUT], ids=["journal", "payout"])
    @pytest.mark.parametrize("answer", ["accept", "totals", "control_row"])
    def test_honest_sums_load_whole(self, db, content, answer):
        db.create("account text, amount numeric")
        path, count = db.write(content), content.count("\n") - 1
        asked = db.refusal(path)
        assert asked.headline.index("totals=False") < asked.headline.index("totals=True")
        if answer == "accept":
            db.accept(asked.load_id)
            assert db.load(path).inserted == count
        elif answer == "totals":
            assert db.load(path, totals=False).inserted == count
        else:
            assert db.load(f"{content}TRL,{count}\n", control_row=["TRL", "{rows}"]).inserted == count

    def test_an_acceptance_still_passes_over_a_labelled_total(self, db):
        db.create("account text, amount numeric")
        path = db.write(f"{JOURNAL}Total,368.28\n")
        db.accept(db.refusal(path).load_id)
        assert db.load(path).inserted == 6

    def test_a_declared_total_of_all_rows_leaves_honest_sums_among_them(self, db):
        db.create("account text, amount numeric")
        assert db.load(f"{JOURNAL}Summe,368.28\n", totals=True).inserted == 6

    @pytest.mark.parametrize("report", PLAIN_TOTALS)
    def test_a_plain_total_is_asked_about_and_then_passed_over(self, db, report):
        db.create("store text, sales numeric, price numeric, margin numeric")
        content = f"store,sales,price,margin\n{PLAIN_TOTALS[report]}\n"
        assert "totals=True" in db.refusal(content).headline
        db.load(content, totals=True)
        assert {len(store) for (store,) in db.rows("store")} == {1}
        assert len(db.rows()) == PLAIN_TOTALS[report].count("\n")

    @pytest.mark.parametrize(
        "south", [("10.00", "5.50", "15.50"), ("20.00", "4.00", "24.00"), ("3.25", "1.00", "4.25")]
    )
    def test_small_subtotals_with_no_label_are_asked_about(self, db, south):
        db.create("region text, title text, amount numeric")
        content = "region,title,amount\nNorth,A,10.00\nNorth,B,5.50\n,,15.50\nSouth,A,{}\nSouth,B,{}\n,,{}\n"
        assert "totals=True" in db.refusal(content.format(*south)).headline
        assert db.load(content.format(*south), totals=True).inserted == 4

    @pytest.mark.usefixtures("table")
    def test_a_declared_total_may_lack_once_a_person_has_said_so_but_may_never_disagree(self, db, s3):
        s3.put("1.csv", as_csv([HEADER, A, B, C]))
        with pytest.raises(Doubt, match="lacks the total of its rows") as asked:
            s3.load(db, totals=True)
        db.accept(asked.value.load_id)
        s3.put("2.csv", as_csv([HEADER, D, E]))
        s3.load(db, totals=True)
        s3.put("3.csv", as_csv([HEADER, A, B, ("Summe", "18.75", 7)]))
        with pytest.raises(Refusal, match="row 4 seems to be a total of more rows than there are"):
            s3.load(db, totals=True)
        assert titles(db) == "ABCDE"

    @pytest.mark.usefixtures("table")
    def test_each_sheet_needs_the_declared_total(self, db):
        content = as_xlsx([HEADER, A, E], [HEADER, A, B, ("Summe", "15.50", 3)])
        assert "lacks the total" in db.refusal(content, sheet="*", totals=True).headline

    @pytest.mark.usefixtures("table")
    @pytest.mark.parametrize("rows", [[("A", "", 1), ("B", "", 2), ("C", "", 1)], [A, B, E]])
    def test_figures_too_small_to_tell_are_asked_about(self, db, rows):
        asked = db.refusal(path := db.write(as_csv([HEADER, *rows])), totals=True)
        assert "too small to tell" in asked.headline
        db.accept(asked.load_id)
        assert db.load(path, totals=True).inserted == 3


@pytest.mark.usefixtures("table")
class TestFooters:
    @pytest.mark.parametrize("save", [as_csv, as_xlsx])
    @pytest.mark.parametrize("rows", [[A], [A, B, C], [(f"Book {n}", 1, 1) for n in range(500)]], ids=len)
    def test_a_last_line_of_text_is_refused_until_it_is_listed(self, db, rows, save):
        content = save([HEADER, *rows, ("End of report", "", ""), ("", "", ""), ("Printed on 1 May", "", "")])
        refusal = db.refusal(content, max_rejected=9)
        assert "ignore_rows=" in refusal.headline
        assert db.load(content, **refusal.suggestion).inserted == len(rows)

    @pytest.mark.parametrize("first", [("Odes", "", ""), ("SKU-0", 1, 1)])
    def test_a_row_that_is_like_another_or_is_only_a_code_is_data(self, db, first):
        last = ("Emma" if first[0] == "Odes" else "SKU-X1", "", "")
        assert db.load(as_csv([HEADER, first, *((f"SKU-{n}", 1, 1) for n in range(500)), last])).inserted == 502

    @pytest.mark.parametrize(("rows", "more"), [([A, B, C], 0), ([A, B, C] * 10, 2)])
    def test_a_count_of_the_rows_is_refused_until_it_is_declared(self, db, rows, more):
        content = as_csv([HEADER, *rows, ("TRAILER", "", len(rows) + more)])
        refusal = db.refusal(content)
        assert "control_row=" in refusal.headline
        assert db.load(content, **refusal.suggestion).inserted == len(rows)


@pytest.mark.usefixtures("table")
class TestControlRows:
    @pytest.mark.parametrize("batch_rows", [1, 5_000])
    @pytest.mark.parametrize(
        ("content", "options"),
        [
            (as_csv([HEADER, A, B, C, ("TRL", 3, "18.75")]), {}),
            (as_csv([HEADER, A, B, C, (), ("trl", "000003", "18.750", "", ""), ()]), {}),
            (as_csv([("TRL", 3, "18.75"), HEADER, A, B, C]), {}),
            (as_csv([("TRL", 3, "18.75"), A, B, C]), {"header": HEADER}),
            (as_xlsx([HEADER, A, B, C, ("Total", 18.75, 7), ("TRL", 3, 18.75)]), {}),
            (as_csv([HEADER, A, B, C, ("TRL", 3, "18.75")], delimiter=";").replace(".", ","), {}),
            (
                as_csv([HEADER, A, B, C, ("9", "x", 5, "18.75", 7)]),
                {"control_row": ["9", "*", "{rows+2}", "{Amount}", "{qty}"]},
            ),
            (as_csv([("t", "Net", "qty"), A, B, C, ("TRL", 3, "18.75")]), {"columns": {"t": "title", "Net": "amount"}}),
        ],
        ids=range(8),
    )
    def test_it_is_no_data_and_its_figures_are_in_the_ledger(self, db, content, options, batch_rows):
        assert counts(db.load(content, batch_rows=batch_rows, **TRAILER | options)) == {"inserted": 3}
        figures = db.run("select lower(figure), declared, found from bookshop_meta.control_totals order by 1")
        assert [figures[0], figures[-1]] == [("amount", Decimal("18.75"), Decimal("18.75")), ("rows", 3, 3)]

    def test_a_disagreement_gives_both_figures(self, db):
        refusal = db.refusal(as_csv([HEADER, *[A] * 80, ("TRL", 100, "1000.00")]), **TRAILER)
        assert "rows 100, but it has 80; amount 1000.00, but it has 800.00" in refusal.headline
        assert db.run("select load_id, declared, found from bookshop_meta.control_totals where figure = 'rows'") == [
            (refusal.load_id, 100, 80)
        ]

    @pytest.mark.parametrize(
        ("content", "cause"),
        [
            (as_csv([HEADER, A, B]), "lacks the row that control_row= declares"),
            (as_csv([HEADER]), "lacks the row"),
            (as_csv([HEADER, A, ("TRL", 1, "10.00"), B]), "lacks the row"),
            (as_csv([HEADER, A, B, ("TRL", 2, "15.51")]), "15.51, but it has 15.50"),
            (as_csv([("title", "qty"), ("A", 1), ("TRL", 1, 0)]), "sums amount"),
            (as_json_lines([HEADER, A]), "has no control row"),
        ],
        ids=range(6),
    )
    def test_a_file_that_lacks_it_or_disagrees_is_refused(self, db, content, cause):
        assert cause in db.refusal(content, max_rejected=9, **TRAILER).headline

    def test_rejected_rows_count(self, db):
        content = as_csv([HEADER, A, ("B", "5.50", "many"), ("C", "3.25", 4, "more"), ("TRL", 3, "18.75")])
        assert counts(db.load(content, max_rejected=2, **TRAILER)) == {"inserted": 1, "rejected": 2}

    def test_sums_are_exact_and_a_day_may_be_empty(self, db):
        rows = [("A", "12345678901234567.01", 1)] * 1_000
        assert db.load(as_csv([HEADER, *rows[:10], ("TRL", 10, "123456789012345670.10")]), **TRAILER).inserted == 10
        assert db.load(as_csv([HEADER, ("TRL", 0, 0)]), **TRAILER).read == 0

    @pytest.mark.parametrize("batch_rows", [1, 5_000])
    def test_it_is_found_among_filler_lines_that_start_alike(self, db, batch_rows):
        options = {"widths": {"title": 1, "amount": 6, "qty": 2}, "control_row": ["9", "{rows:2}", "{amount}"]}
        options |= {"ignore_rows": ["9"], "implied_decimals": {"amount": 2}, "batch_rows": batch_rows}
        ending = "902001550\n" + "999999999\n" * 3
        assert "amount 15.50, but it has 10.00" in db.refusal(f"A00100001\n{ending}", **options).headline
        db.load(f"A00100001\nB00055002\n{ending}", **options)
        assert db.rows("title, amount") == [("A", 10), ("B", Decimal("5.5"))]

    def test_a_workbook_agrees_over_thirds_but_not_if_a_cent_is_missing(self, db):
        rows = [("A", 100 / 3, 1)] * 3
        assert "does not agree" in db.refusal(as_xlsx([HEADER, *rows, ("TRL", 3, 100.01)]), **TRAILER).headline
        assert db.load(as_xlsx([HEADER, *rows, ("TRL", 3, 100)]), **TRAILER).inserted == 3

    def test_each_part_has_its_own(self, db):
        members = {"a.csv": as_csv([HEADER, A, ("TRL", 1, 10)]), "b.csv": as_csv([HEADER, B, C, ("TRL", 2, 8.75)])}
        db.load(as_zip(members), member="*", **TRAILER)
        assert db.rows("found", "bookshop_meta.control_totals where figure = 'rows'") == [(1,), (2,)]


def titles_read(rows, **options):
    text, options = as_csv(rows), Options(**options)
    types = {"id": "int4", "qty": "int4", "day": "date", "title": "text", "store": "text"}
    context = ReadContext(frozenset(rows[0]), lambda name: types.get(name, "numeric"))
    batches = data_rows(lambda context: read_delimited(iter([text]), context, "f", options), context, options, "f")
    return [title for batch in batches for title in batch.columns["title"].text.to_pylist()]


def refusal_of(rows):
    try:
        titles_read(rows)
    except Refusal as refusal:
        return refusal
    return None


def test_fewer_than_one_in_a_thousand_ordinary_files_raises_an_alarm():
    chance = random.Random(1)
    alarms = [refusal for _ in range(2_000) if (refusal := refusal_of(ordinary_rows(chance)))]
    assert len(alarms) < 2, alarms


def test_nearly_every_total_of_five_amounts_or_more_is_noticed():
    chance, missed, tried = random.Random(2), 0, 0
    while tried < 300:
        header, *rows = ordinary_rows(chance, chance.choice([5, 8, 20]), empty_share=0)
        if "amount" in header:
            sums = {name: sum(Decimal(row[n]) for row in rows) for n, name in enumerate(header) if name in SUMMED}
            total = [sums.get(name, "Summe" if name == "title" else "") for name in header]
            tried, missed = tried + 1, missed + (refusal_of([header, *rows, total]) is None)
    assert missed <= 15


def report_of(chance, groups):
    """Groups of rows with their subtotals, beneath a header and above a grand total."""
    rows, whole = [], [0, 0]
    for group in range(groups):
        lines = [
            (f"Book {n}", Decimal(chance.randrange(100, 3_000)) / 100, chance.randint(1, 3))
            for n in range(chance.randint(1, 9))
        ]
        sums = [sum(line[column] for line in lines) for column in (1, 2)]
        rows, whole = [*rows, *lines, (f"Summe {group}", *sums)], [a + b for a, b in zip(whole, sums, strict=True)]
    return [HEADER, *rows, ("Gesamt", *whole)]


@pytest.mark.parametrize("seed", range(3))
def test_declared_totals_leave_just_the_data(seed):
    chance = random.Random(seed)
    for _ in range(40):
        report = report_of(chance, chance.randint(2, 6))
        assert titles_read(report, totals=True) == [row[0] for row in report if row[0].startswith("Book")], report


def test_ten_times_the_subtotals_take_about_ten_times_as_long():
    def seconds(groups):
        report, started = report_of(random.Random(1), groups), time.process_time()
        assert set(titles_read(report, totals=True)) == {f"Book {n}" for n in range(9)}
        return time.process_time() - started

    assert seconds(2_000) < 20 * seconds(200)


SUMMED = ("qty", "amount", "tax", "gross")
