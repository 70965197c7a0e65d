"""Which rows of a sheet or a CSV are data."""

from decimal import Decimal

import pytest

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.ledger.reject_report import rejects_csv
from tests.support.database import counts
from tests.support.files import as_csv, as_ods, as_xls, as_xlsx

HEADER = ("category", "title", "amount")
FICTION, POETRY = [("Fiction", "Emma", 10.5), ("Fiction", "Total Recall", 20)], [("Poetry", "Odes", 4.5)]
ROWS = [*FICTION, *POETRY]
REPORTS = {
    "Excel's subtotals": [
        *FICTION,
        ("Fiction Total", "", 30.5),
        *POETRY,
        ("Poetry Total", "", 4.5),
        ("Grand Total", "", 35),
    ],
    "QuickBooks": [
        *FICTION,
        ("Total for Fiction", "", 30.5),
        *POETRY,
        ("Total for Poetry", "", 4.5),
        ("TOTAL", "", 35),
    ],
    "plain subtotals": [*FICTION, ("", "Subtotal", 30.5), (), *POETRY, ("", "Sub-total:", 4.5)],
    "a total and a footer": [*ROWS, ("Total", "GBP", 35), (), ("Generated 1 April 2026",), ("Page 1",)],
    "a total that is a penny out": [*ROWS, ("Total", "", 35.01)],
    "rules": [("-----", "-----", "_____"), *ROWS, ("----------------",)],
    "the header again, in another order": [*FICTION, ("Amount", "Category", "Title"), (4.5, "Poetry", "Odes")],
}


@pytest.fixture(autouse=True)
def table(db):
    db.create("category text, title text, amount numeric(8, 2)")


@pytest.mark.parametrize(("save", "batch_rows"), [(as_csv, 5_000), (as_xlsx, 5_000), (as_xlsx, 1)])
@pytest.mark.parametrize("report", REPORTS)
def test_a_report_gives_only_its_data(db, report, save, batch_rows):
    assert counts(db.load(save([HEADER, *REPORTS[report]]), batch_rows=batch_rows)) == {"inserted": 3}
    assert sorted(db.rows()) == ROWS


def test_a_total_in_local_spelling_is_found_far_down(db):
    rows = "".join(f"c;t;{number},50\n" for number in range(200_000))
    assert db.load(f"category;title;amount\n{rows}Total;;20.000.000.000,00 €\n").inserted == 200_000


@pytest.mark.parametrize("row", [("Total", "A book", 9), ("Fiction Total", "", 9), ("Stranger Total", "", 30.5)])
def test_a_row_that_only_looks_like_a_total_is_data(db, row):
    assert db.load(as_csv([HEADER, *FICTION, row, *POETRY])).inserted == 4


@pytest.mark.parametrize("footer", [[], [("Generated today",)]])
def test_a_last_total_that_matches_no_sum_is_refused(db, footer):
    content = as_xlsx([HEADER, *ROWS, ("Total", "", 45.5), *footer])
    assert "row 5 is a total that matches no column's sum" in db.refusal(content).headline
    assert db.load(content, ignore_rows=["total", "Generated *"]).inserted == 3


def test_a_day_with_no_sales_may_total_nothing(db):
    assert db.load(as_csv([HEADER, ("Total", "", "0.00")])).read == 0


@pytest.mark.parametrize(
    "content", [as_csv([HEADER, *ROWS, ("**END OF FILE**",)]), as_xlsx([HEADER, *ROWS, (), ("END OF FILE",)])]
)
def test_another_footer_is_a_reject_that_names_ignore_rows(db, content):
    assert "ignore_rows=" in str(db.refusal(content))
    assert counts(db.load(content, ignore_rows=["*END OF FILE*"])) == {"inserted": 3}


@pytest.mark.parametrize(
    "rows",
    [
        [HEADER[:2], ("Fiction", "Emma"), HEADER, *POETRY],
        [HEADER, *FICTION, ("category", "title", "discount"), *POETRY],
        [HEADER, *FICTION, (*HEADER, "isbn"), ("Poetry", "Odes", 1, 2)],
    ],
)
def test_two_exports_with_different_columns_are_refused(db, rows):
    assert "each export as a file of its own" in db.refusal(as_csv(rows), max_rejected=9).headline


def test_title_rows_are_counted(db):
    content = as_csv([("Sales report",), ("Category", "All"), ("Month", "May"), (), HEADER, *ROWS])
    assert db.load(content).notes == ("Rows above the header, passed over: 3",)


@pytest.mark.parametrize("save", [as_csv, as_xlsx])
def test_a_file_with_no_header_takes_its_names_from_the_feed(db, save):
    assert "header=" in db.refusal(save(ROWS)).headline
    db.load(save(ROWS), header=HEADER)
    assert sorted(db.rows()) == ROWS


def merged_xlsx(rows, *, merged=(), zeros=()):
    def edit(workbook):
        for top, bottom, column in merged:
            workbook.active.merge_cells(
                start_row=top + 1, end_row=bottom + 1, start_column=column + 1, end_column=column + 1
            )
        for column in zeros:
            for row in workbook.active.iter_rows():
                row[column].number_format = "00000"

    return as_xlsx(rows, edit=edit)


@pytest.mark.parametrize("save", [merged_xlsx, as_xls, as_ods])
class TestWorkbooks:
    def test_a_cell_that_is_merged_down_gives_each_row_its_value(self, db, save):
        rows = [HEADER, FICTION[0], (None, *FICTION[1][1:]), *POETRY]
        assert "merged" in db.load(save(rows, merged=[(1, 2, 0)])).notes[0]
        assert sorted(db.rows()) == ROWS

    def test_a_merged_number_needs_a_key(self, db, save):
        content = save([HEADER, FICTION[0], ("Fiction", "Odes", None)], merged=[(1, 2, 2)])
        assert "would sum once for each" in db.refusal(content).headline
        db.create("title text primary key, amount numeric")
        db.load(content)
        assert db.rows("amount") == [(Decimal("10.5"),)] * 2

    def test_a_header_of_two_rows_is_refused(self, db, save):
        content = save([("category", "title", "Price"), (None, None, "Net"), *ROWS], merged=[(0, 1, 0), (0, 1, 1)])
        assert "header of two rows" in db.refusal(content).headline

    def test_leading_zeros_that_a_format_shows_are_kept_in_text(self, db, save):
        db.load(save([HEADER, ("a", 2494, 7), ("b", 12010, 7)], zeros=[1, 2]))
        assert db.rows() == [("a", "02494", 7), ("b", "12010", 7)]


def test_a_header_of_two_rows_in_a_csv_is_refused_and_can_be_got_past(db):
    content = as_csv([("category", "title", "Price"), ("", "", "Amount"), *ROWS])
    assert "header of two rows" in db.refusal(content).headline
    assert db.load(content, header=HEADER, ignore_rows=["category", "amount"]).inserted == 3


def test_a_quoted_cell_that_swallows_rows_is_refused_until_quoting_is_declared(db):
    content = 'category\ttitle\tamount\na\t"Untitled\t1\nb\tOdes\t2\nc\tA single, 12"\t3\n'
    assert "quoting=False" in db.refusal(content).headline
    db.load(content, quoting=False)
    assert [title for _, title in db.rows("category, title")] == ['"Untitled', "Odes", 'A single, 12"']
    assert db.load(content + "\n", quoting=True, on_repeat="load").inserted == 1


@pytest.mark.parametrize("second_line", ["Leeds, UK", "Flat 2, Leeds", "LS1 4AP, UK"])
def test_an_address_of_two_lines_swallows_nothing(db, second_line):
    db.create("id integer, address text")
    assert db.load(f'id,address\n1,"12 High Street\n{second_line}"\n').inserted == 1


@pytest.mark.parametrize("way", ["file", "api"])
def test_a_field_that_is_gone_as_a_new_name_comes_is_refused(db, way):
    def load(name, **options):
        if way == "api":
            return db.load_records([{"id": 1, name: "paid"}], **options)
        return db.load(f"id,{name}\n1,paid\n", **options)

    db.create("id integer primary key, status text")
    load("status")
    with pytest.raises(Refusal, match=r"always had.*columns="):
        load("state_of_payment")
    load("state_of_payment", columns={"state_of_payment": "status"})
    assert db.rows() == [(1, "paid")]


def test_a_row_with_several_bad_cells_is_one_reject_with_every_reason(db):
    db.create("a integer check (a > 0), b date, c integer check (c > 0)")
    db.load("a,b,c\nx,y,1\n0,,0\n", max_rejected=2)
    assert [reason for *_, reason in db.rejects()] == [
        "is not a number; b is not a date",
        "fails the check (a > 0); it also fails the check (c > 0)",
    ]


@pytest.mark.parametrize("max_rejected", [0, 0.01])
def test_a_doomed_load_stops_reading_and_says_so(db, max_rejected):
    refusal = db.refusal("title,amount\n" + "a book,many\n" * 30_000, max_rejected=max_rejected, batch_rows=50)
    [(read, notes)] = db.run("select read, notes from bookshop_meta.loads")
    assert ("before it stopped" in refusal.headline, read < 30_000) == (True, True)
    assert notes[0].startswith("Reading stopped")
    with db.connect(autocommit=True) as connection:
        assert b"Later rows were not checked" in list(rejects_csv(connection, refusal.load_id))[-1]


def test_a_share_of_rejects_may_all_come_first(db):
    assert db.load("amount\n" + "x\n" * 11_000 + "1\n" * 700_000, max_rejected=0.02, batch_rows=50).rejected == 11_000


def test_a_code_page_must_be_named_and_the_refusal_shows_the_line(db):
    content = "title\nEmma\nPan Tadeusz – Żółć\n"
    refusal = db.refusal(content.encode("cp1250"))
    assert "line 3 is not utf-8; name its code page with encoding=" in refusal.headline
    assert "Pan Tadeusz – ¯ó³æ" in refusal.details[0]
    for encoding in ("cp1250", "utf-8", "utf-16"):
        db.load(f"{content}{encoding}\n".encode(encoding), encoding="cp1250", on_repeat="load")
    assert db.one("select count(*) from t where title = 'Pan Tadeusz – Żółć'") == 3
