"""What partners send. Each export reads a part of the shop's books, and states facts about it.

Facts map a subject, such as a day or a title, to all of its rows. A subject with no rows has none in the books.
An export's span is the time since it last ran. A correction runs it again for the same span.
"""

from dataclasses import asdict, dataclass
from datetime import datetime, timedelta

from tests.partners.shop import CLOSING_HOUR, FORECAST_DAYS, SUNDAY

WINDOW_DAYS = 7

# To add a kind of value, keep it in the shop's books, give its type here, and name it in an export's `columns`.
COLUMN_TYPES = {
    "sku": "text",
    "receipt": "text",
    "store": "text",
    "day": "date",
    "month": "date",
    "exported_on": "date",
    "sold_at": "timestamptz",
    "updated_at": "timestamptz",
    "quantity": "integer",
    "stock": "integer",
    "price": "numeric(8, 2)",
    "amount": "numeric(10, 2)",
}


@dataclass(frozen=True)
class Span:
    since: datetime
    until: datetime

    @property
    def day(self):
        return self.until.date()

    @property
    def last_minute(self):
        """The time to which the shop dates back what it puts right in this span."""
        return self.until - timedelta(minutes=1)

    def __contains__(self, moment):
        return self.since < moment <= self.until


class Export:
    """One job at the partner's that writes files."""

    folder = "sales/"
    stem = "sales"
    columns = ()
    # A newcomer gives the table this key, and the feed these options, and nothing else.
    key = None
    options = ()
    # These answers are true of every partner with this export.
    true_options = ()
    # Whether a file is still true of its subjects when later files have come, so that it can be corrected late.
    stays_current = False

    def __init__(self, shop, habits):
        self.shop, self.habits = shop, habits

    def is_due(self, moment):
        return self.habits.is_hourly or moment.hour == CLOSING_HOUR

    def facts(self, span):
        raise NotImplementedError

    def rows(self, span):
        """The lines of the file."""
        return [row for rows in self.facts(span).values() for row in rows]

    def row(self, record, **more):
        cells = asdict(record) | more
        return {column: cells[column] for column in self.columns}

    def put_something_right(self, span):
        """Change the books so that this span's file needs a correction, and say whether that was possible."""
        raise NotImplementedError

    def sales_that_it_can_void(self, today):
        """The earlier sales whose loss today's file would show."""
        return []


class SalesExport(Export):
    columns = ("day", "receipt", "sku", "quantity", "price")

    def lines(self, sales, **more):
        return [self.row(sale, day=sale.day, **more) for sale in sales]

    def facts_of_days(self, days, **more):
        return {day: self.lines(self.shop.sales_between(day, day), **more) for day in days}

    def sales_in(self, span):
        return [sale for sale in self.shop.sales.values() if sale.sold_at in span]

    def can_show_an_emptied_file(self):
        return False

    def put_something_right(self, span):
        sales = self.sales_in(span)
        if not sales:
            return False
        sale = self.shop.random.choice(sales)
        can_void = len(sales) > 1 or self.can_show_an_emptied_file()
        if "a voided sale" in self.habits.events and can_void and self.shop.random.random() < 0.6:
            self.shop.void(span.last_minute, sale)
        else:
            self.shop.amend(span.last_minute, sale)
        return True


class Lines(SalesExport):
    """The lines of a day or of an hour, for a table with no key."""

    columns = ("sold_at", "receipt", "sku", "quantity", "price")
    stays_current = True

    def facts(self, span):
        return {span: self.lines(self.sales_in(span))}

    def can_show_an_emptied_file(self):
        return True


class Day(SalesExport):
    """All the lines of one day."""

    options = (("replace_by", "day"),)
    true_options = (("one_sender", True),)
    stays_current = True

    def facts(self, span):
        return self.facts_of_days([span.day])

    def can_show_an_emptied_file(self):
        return self.habits.naming.is_dated and not self.habits.correction_suffix


class StoreDay(Day):
    """One store's lines of one day. The newcomer has not thought of the other store's files."""

    columns = ("store", *Day.columns)
    true_options = (("replace_by", ["day", "store"]), ("one_sender", True))

    def __init__(self, shop, habits, store):
        super().__init__(shop, habits)
        self.store, self.stem = store, f"sales_{store}"

    def sales_in(self, span):
        return [sale for sale in super().sales_in(span) if sale.store == self.store]

    def facts(self, span):
        return {(span.day, self.store): self.lines(self.sales_in(span))}


class Window(SalesExport):
    """All the lines of the last seven days."""

    options = (("replace_by", "day"),)
    true_options = (("one_sender", True), ("whole_range", True))

    def facts(self, span):
        days = [span.day - timedelta(days=days_ago) for days_ago in reversed(range(WINDOW_DAYS))]
        return self.facts_of_days(days, exported_on=span.day)

    def sales_that_it_can_void(self, today):
        # No file could show that the first or the last day of its window has lost its only sale.
        sales = self.shop.sales_between(today - timedelta(days=WINDOW_DAYS - 1), today)
        return [sale for sale in sales if sales[0].day < sale.day < sales[-1].day]


class StampedWindow(Window):
    """A window whose rows carry the date of their export, so that no two files share a row."""

    columns = (*Window.columns, "exported_on")


class RestatedDays(SalesExport):
    """Today's lines, and all the lines of each earlier day that has changed."""

    options = (("replace_by", "day"),)
    true_options = (("one_sender", True), ("whole_range", False))

    def facts(self, span):
        restated = {day for at, day in self.shop.restated_days if at in span}
        return self.facts_of_days(sorted({span.day, *restated}))

    def sales_that_it_can_void(self, today):
        # No file could show that a day has lost its only sale.
        sales = self.shop.sales_between(today - timedelta(days=10), today - timedelta(days=1))
        return [sale for sale in sales if len(self.shop.sales_between(sale.day, sale.day)) > 1]


class MonthToDate(SalesExport):
    """Each title's totals for the month so far."""

    columns = ("month", "sku", "quantity", "amount")
    options = (("replace_by", "month"),)
    true_options = (("one_sender", True),)

    def facts(self, span):
        month, totals = span.day.replace(day=1), {}
        for sale in self.shop.sales_between(month, span.day):
            total = totals.setdefault(sale.sku, {"month": month, "sku": sale.sku, "quantity": 0, "amount": 0})
            total["quantity"] += sale.quantity
            total["amount"] += sale.quantity * sale.price
        return {month: list(totals.values())}

    def sales_that_it_can_void(self, today):
        # The month keeps a sale, as an empty file would not say which month it is about.
        return self.shop.sales_between(today.replace(day=1), today)[:-1]


class Forecast(Export):
    """What the shop expects to sell on each of the next days."""

    folder, stem = "forecast/", "forecast"
    columns = ("day", "sku", "quantity")
    options = (("replace_by", "day"),)
    true_options = (("one_sender", True), ("whole_range", True))

    def facts(self, span):
        facts = {}
        for days_ahead in range(1, FORECAST_DAYS + 1):
            day = span.day + timedelta(days=days_ahead)
            quantities = self.shop.forecast.get(day, {})
            facts[day] = [{"day": day, "sku": sku, "quantity": quantity} for sku, quantity in quantities.items()]
        return facts

    def put_something_right(self, span):
        quantities = self.shop.forecast.get(span.day + timedelta(days=1))
        if quantities:
            quantities[self.shop.random.choice(list(quantities))] += 5
        return bool(quantities)


class CatalogueExport(Export):
    key = "sku"

    @property
    def columns(self):
        return ("sku", "price", "updated_at") if self.habits.updated_at else ("sku", "price")

    def put_something_right(self, span):
        self.shop.reprice(span.last_minute, self.shop.some_title(), may_forget=False)
        return True


class WholeList(CatalogueExport):
    """Every title that the shop sells."""

    folder, stem = "list/", "prices"
    options = (("snapshot", True),)
    true_options = (("delete_others", True),)

    def facts(self, span):
        listed = {sku: [self.row(title)] for sku, title in self.shop.titles.items()}
        return listed | {sku: [] for sku in self.shop.withdrawn}


class WeeklyList(WholeList):
    def is_due(self, moment):
        return moment.weekday() == SUNDAY and moment.hour == CLOSING_HOUR


class PriceChanges(CatalogueExport):
    """The titles that are new, or have a new price."""

    folder, stem = "changes/", "delta"
    watched_column = "price"

    def changed_titles(self, span):
        changes = [change for change in self.shop.changes if change.at in span]
        return [change.title for change in changes if self.watched_column in change.columns]

    def facts(self, span):
        return {title.sku: [self.row(title)] for title in self.changed_titles(span)}

    def rows(self, span):
        if self.habits.updated_at == "on every version":
            return [self.row(title) for title in self.changed_titles(span)]
        return super().rows(span)


class StockChanges(PriceChanges):
    """The titles that are new, or have another number in stock."""

    stem = "stock"
    columns = ("sku", "stock")
    watched_column = "stock"

    def put_something_right(self, span):
        self.shop.count_the_stock(span.last_minute)
        return True


# Each kind of partner has one export or two. The last is the one that it corrects and sends again.
KINDS = {
    "a day's lines": [Lines],
    "hourly lines": [Lines],
    "a day's lines, by day": [Day],
    "two stores' days": [StoreDay],
    "a window": [Window],
    "a window with its export date": [StampedWindow],
    "the month to date": [MonthToDate],
    "only restated days": [RestatedDays],
    "a forecast": [Forecast],
    "a whole list": [WholeList],
    "changes": [PriceChanges],
    "a weekly list and changes": [WeeklyList, PriceChanges],
    "a price list and stock changes": [WholeList, StockChanges],
}


def exports_of(shop, habits):
    if habits.sends == "two stores' days":
        return [StoreDay(shop, habits, store) for store in shop.stores]
    return [export(shop, habits) for export in KINDS[habits.sends]]
