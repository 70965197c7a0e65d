"""Numbers that have no decimal mark, as banks send them."""

from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bookshop_ingest.common.errors import Refusal
from tests.support.files import as_csv, as_json_lines, as_xlsx

HEADER = ("sku", "price")


def test_implied_decimals_shift_any_whole_number_exactly(db):
    @settings(max_examples=8)
    @given(st.lists(st.integers(-(10**25), 10**25), min_size=1, max_size=20), st.integers(0, 6), st.booleans())
    def check(numbers, places, is_sign_last):
        db.run("delete from t")
        cells = [f"{-n:07}-" if n < 0 and is_sign_last else f"{n:+08}" for n in numbers]
        db.load_records(
            [{"id": position, "amount": cell} for position, cell in enumerate(cells)],
            implied_decimals={"amount": places},
            watch_values=False,
        )
        assert [amount for _, amount in db.rows()] == [Decimal(f"{n}e-{places}") for n in numbers]

    db.create("id integer primary key, amount numeric")
    check()


@pytest.mark.parametrize("save", [as_csv, as_xlsx, as_json_lines])
def test_a_decimal_mark_among_implied_decimals_refuses_the_file(db, save):
    options = {"implied_decimals": {"price": 2}, "max_rejected": 9}
    db.create("sku text, price numeric(8, 2)")
    assert "has a decimal mark" in db.refusal(save([HEADER, ("a", 100), ("b", 177.11)]), **options).headline
    db.load(save([HEADER, ("a", "0017711"), ("b", 5), ("c", "1e3"), ("d", None)]), **options)
    assert db.rows() == [("a", Decimal("177.11")), ("b", Decimal("0.05")), ("d", None)]


@pytest.mark.parametrize("implied", [{"prize": 2}, {"sku": 2}, {"price": -1}])
def test_implied_decimals_must_fit_the_table(db, implied):
    db.create("sku text, price numeric")
    with pytest.raises(Refusal, match="implied_decimals="):
        db.load(as_csv([HEADER]), implied_decimals=implied)
