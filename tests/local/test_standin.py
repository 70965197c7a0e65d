from datetime import UTC, date, datetime

from stdnum import isbn

from bookshop_local.standin import partners, shop


def test_the_books_have_valid_and_distinct_isbns():
    numbers = [book.isbn for book in shop.books()]
    assert all(map(isbn.is_valid, numbers))
    assert len(set(numbers)) == len(numbers)


def test_orders_change_after_they_are_placed_and_history_stays():
    monday, friday = (
        {order["order_id"]: order for order in shop.orders(datetime(2026, 6, day, tzinfo=UTC))} for day in (1, 5)
    )
    changed = [key for key in monday if monday[key] != friday[key]]
    assert changed
    assert all(
        monday[key]["status"] == "placed" and monday[key]["updated_at"] < friday[key]["updated_at"] for key in changed
    )
    assert {order["region"] for order in friday.values()} == set(shop.REGIONS)


def test_every_partner_has_the_same_file_for_any_day():
    for _, content in partners.FEEDS.values():
        assert content(date(2031, 2, 28)) == content(date(2031, 2, 28)) != b""
