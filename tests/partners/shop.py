"""A shop that trades for a month and keeps true books. It knows nothing of files."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from decimal import Decimal
from itertools import count

# The shop is open for only three hours a day, which keeps an hourly partner cheap to play.
OPENING_HOURS = (10, 11, 12)
CLOSING_HOUR = 13
FORECAST_DAYS = 4
OFFER = Decimal("2.00")
SATURDAY, SUNDAY = 5, 6


@dataclass(frozen=True)
class Title:
    sku: str
    price: Decimal
    stock: int
    updated_at: datetime


@dataclass(frozen=True)
class Change:
    """A title as it was just after a change to some of its columns."""

    at: datetime
    title: Title
    columns: tuple


@dataclass(frozen=True)
class Sale:
    receipt: str
    sold_at: datetime
    store: str
    sku: str
    quantity: int
    price: Decimal

    @property
    def day(self):
        return self.sold_at.date()


class Shop:
    """
    :param opened_at: the start of the month's first day
    :param is_careless: some prices change while their `updated_at` stays as it was
    """

    def __init__(self, random, opened_at, *, stores, is_small, is_careless):
        self.random, self.stores, self.is_small, self.is_careless = random, stores, is_small, is_careless
        self.numbers = count(1001)
        self.chance_of_a_new_price = random.choice([0.03, 0.4])

        # These are the books.
        self.titles = {}
        self.withdrawn = {}
        self.changes = []
        self.sales = {}
        self.restated_days = []
        self.forecast = {}

        for _ in range(3 if is_small else 12):
            self.add_a_title(opened_at, updated_at=opened_at - timedelta(days=random.randint(20, 200)))
        self.on_offer = next(iter(self.titles))
        self.is_offer_running = False

    def trade_for_an_hour(self, start):
        for store in self.stores:
            customers = self.random.choice([0, 0, 1]) if self.is_small else self.random.randint(1, 3)
            for minute in sorted(self.random.sample(range(10, 50), customers)):
                self.sell(start + timedelta(minutes=minute), store)
        if self.random.random() < self.chance_of_a_new_price:
            self.reprice(start + timedelta(minutes=20), self.some_title())
        if self.random.random() < 0.4:
            self.count_the_stock(start + timedelta(minutes=30))

    # The catalogue.

    def some_title(self):
        return self.random.choice(list(self.titles.values()))

    def record(self, at, title, *columns):
        self.titles[title.sku] = title
        self.changes.append(Change(at, title, columns))

    def add_a_title(self, at, updated_at=None):
        price = self.random.randint(7, 24) + Decimal("0.99")
        title = Title(f"B{next(self.numbers)}", price, self.random.randint(5, 40), updated_at or at)
        self.record(at, title, "price", "stock")

    def set_price(self, at, title, price, *, may_forget=True):
        forgets = may_forget and self.is_careless and self.random.random() < 0.5
        self.record(at, replace(title, price=price, updated_at=title.updated_at if forgets else at), "price")

    def reprice(self, at, title, *, may_forget=True):
        step = self.random.choice([Decimal("0.50"), Decimal("1.00")])
        goes_down = title.price > 7 and self.random.random() < 0.5
        self.set_price(at, title, title.price - step if goes_down else title.price + step, may_forget=may_forget)

    def count_the_stock(self, at):
        self.record(at, replace(self.some_title(), stock=self.random.randint(5, 40)), "stock")

    def start_or_end_the_weekend_offer(self, at):
        is_weekend = at.weekday() >= SATURDAY
        if is_weekend != self.is_offer_running:
            title = self.titles[self.on_offer]
            self.set_price(at, title, title.price - OFFER if is_weekend else title.price + OFFER)
            self.is_offer_running = is_weekend

    def withdraw_a_title(self, at):
        # A title that changed today stays, so that each change is in the books when the day's files are written.
        changed_today = {change.title.sku for change in self.changes if change.at.date() == at.date()}
        candidates = [sku for sku in self.titles if sku not in changed_today and sku != self.on_offer]
        if candidates and len(self.titles) > 2:
            sku = self.random.choice(candidates)
            self.withdrawn[sku] = self.titles.pop(sku)

    def bring_a_title_back(self, at):
        if self.withdrawn:
            title = self.withdrawn.pop(self.random.choice(list(self.withdrawn)))
            self.record(at, title if self.is_careless else replace(title, updated_at=at), "price", "stock")

    # The sales.

    def sell(self, at, store):
        title = self.some_title()
        sale = Sale(f"R{next(self.numbers)}", at, store, title.sku, self.random.choice([1, 1, 1, 2, 3]), title.price)
        self.sales[sale.receipt] = sale

    def sales_between(self, first_day, last_day):
        return [sale for sale in self.sales.values() if first_day <= sale.day <= last_day]

    def void(self, at, sale):
        del self.sales[sale.receipt]
        self.restated_days.append((at, sale.day))

    def amend(self, at, sale):
        self.sales[sale.receipt] = replace(sale, quantity=sale.quantity + 1)
        self.restated_days.append((at, sale.day))

    # The forecast.

    def revise_the_forecast(self, today):
        for days_ahead in range(1, FORECAST_DAYS + 1):
            quantities = {sku: self.random.randint(2, 30) for sku in list(self.titles)[:4]}
            self.forecast[today + timedelta(days=days_ahead)] = quantities
