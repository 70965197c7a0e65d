"""An invented bookshop. Everything follows from the day, so every run sees the same history."""

from __future__ import annotations

import random
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from itertools import accumulate
from typing import Any

from stdnum import ean

OPENED = date(2020, 1, 1)
REGIONS = ("eu", "us", "apac")
# Where an order comes from, how it is paid, and what one euro of list price costs there.
MARKETS = (("eu", "EUR", "1"), ("eu", "GBP", "0.85"), ("us", "USD", "1.1"), ("apac", "AUD", "1.6"))

_ADJECTIVES = "Quiet Salt Winter Paper Hollow Amber Northern Last Borrowed Glass Patient Crooked Drowned Small Bright"
_NOUNS = (
    "Orchard Cartographer Harbour Almanac Lantern Tide Meridian Archive Ferry Beekeeper Café Observatory Heron Loom"
)
_PUBLISHERS = ("Tidewater Example Press", "Lantern Sample Books", "Édition Exemple", "Placeholder & Daughters")
_REASONS = ("damaged", "wrong book", "changed my mind", "arrived late")


@dataclass(frozen=True)
class Book:
    isbn: str
    title: str
    author: str
    publisher: str
    published_on: date
    price: Decimal


@cache
def books() -> list[Book]:
    chance = random.Random("books")
    titles = [f"The {adjective} {noun}" for adjective in _ADJECTIVES.split() for noun in _NOUNS.split()]
    chance.shuffle(titles)
    return [
        Book(
            isbn=make_isbn(chance.randrange(10**5) * 1000 + number),
            title=title if number % 9 else f'{title}, or "A Year Away"',
            author=f"Author {chance.randrange(1, 90)}",
            publisher=chance.choice(_PUBLISHERS),
            published_on=OPENED - timedelta(days=chance.randrange(4000)),
            price=Decimal(chance.randrange(7, 30)) - Decimal("0.01"),
        )
        for number, title in enumerate(titles)
    ]


def make_isbn(number: int) -> str:
    digits = f"9781{number:08d}"
    return digits + str(ean.calc_check_digit(digits))


@cache
def _popularity() -> list[float]:
    return list(accumulate(1 / (rank + 4) for rank in range(len(books()))))


def pick_sale(chance: random.Random) -> dict[str, Any]:
    [book] = chance.choices(books(), cum_weights=_popularity())
    region, currency, rate = chance.choice(MARKETS)
    price = (book.price * Decimal(rate)).quantize(Decimal("0.01"))
    quantity = chance.choice((1, 1, 1, 1, 2, 2, 3))
    return {"region": region, "isbn": book.isbn, "quantity": quantity, "unit_price": price, "currency": currency}


@dataclass(frozen=True)
class _Order:
    """An order's whole life, future included. `orders` and `returns` show what has happened by a given time."""

    fields: dict[str, Any]
    states: tuple[tuple[datetime, str], ...]
    returned: tuple[datetime, str] | None


def _ship_to(customer_id: object) -> dict[str, str]:
    return {
        "ship_name": f"Customer {customer_id}",
        "ship_email": f"customer{customer_id}@example.com",
        "ship_address": f"{customer_id} Example Street",
    }


@cache
def _orders_placed_on(day: date) -> list[_Order]:
    chance = random.Random(f"orders {day}")
    orders = []
    # Trade grows, so most orders are recent.
    for number in range(2 + ((day - OPENED).days // 420) ** 2 // 2 + chance.randrange(3)):
        placed = datetime.combine(day, time(), UTC) + timedelta(seconds=chance.randrange(86_400))
        settled = placed + timedelta(seconds=chance.randrange(3_600, 3 * 86_400))
        status = "cancelled" if chance.random() < 0.05 else "shipped"
        fields = {"order_id": f"{day:%Y%m%d}-{number:03d}", "order_date": day, "customer_id": chance.randrange(5_000)}
        fields |= _ship_to(fields["customer_id"]) | pick_sale(chance) | {"channel": chance.choice(("web", "app"))}
        returned = settled + timedelta(seconds=chance.randrange(2 * 86_400, 20 * 86_400)), chance.choice(_REASONS)
        comes_back = status == "shipped" and chance.random() < 0.06
        fields["lines"] = _lines(fields, is_gift=number % 4 == 0)
        orders.append(_Order(fields, ((placed, "placed"), (settled, status)), returned if comes_back else None))
    return orders


def _lines(order: dict[str, Any], *, is_gift: bool) -> list[dict[str, Any]]:
    """What the customer is billed for: the book, and any extras."""
    book = {"kind": "book", "quantity": order["quantity"], "unit_price": order["unit_price"]}
    if is_gift:
        return [book, {"kind": "gift wrap", "quantity": 1, "unit_price": Decimal("2.50")}]
    return [book]


def _history(now: datetime) -> Iterator[_Order]:
    for age in range((now.date() - OPENED).days + 1):
        yield from _orders_placed_on(OPENED + timedelta(days=age))


def orders(now: datetime) -> Iterator[dict[str, Any]]:
    for order in _history(now):
        if reached := [state for state in order.states if state[0] <= now]:
            yield order.fields | {"status": reached[-1][1], "updated_at": reached[-1][0]}


def returns(now: datetime) -> Iterator[dict[str, Any]]:
    for order in _history(now):
        if order.returned and order.returned[0] <= now:
            (moment, reason), fields = order.returned, order.fields
            yield {
                "return_id": f"R{fields['order_id']}",
                **{name: fields[name] for name in ("order_id", "region", "isbn", "currency")},
                "return_date": moment.date(),
                "quantity": 1,
                "refund": fields["unit_price"],
                "reason": reason,
                "updated_at": moment,
            }
