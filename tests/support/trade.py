"""Honest feeds of numbers, night after night, on which the watch on values is measured."""

import math
from datetime import date, timedelta
from itertools import count

# How busy a shop is in each month, and on each day of the week.
SEASON = {11: 1.5, 12: 4, 1: 0.7}
WEEK = (0.8, 0.8, 0.9, 1, 1.2, 2, 0.4)
HOLIDAYS = {(12, 25): 0.02, (12, 26): 0.3, (1, 1): 0.2}


class Trade:
    """One shop, from tiny to large. Each kind of feed is a method, which yields a night's rows as {key: number}."""

    def __init__(self, chance, titles=None):
        self.chance = chance
        titles = titles or chance.choice([3, 6, 12, 40, 150])
        self.prices = {title: round(math.exp(chance.gauss(2.5, 0.7)), 2) for title in range(titles)}
        pace = chance.choice([0.2, 1, 5, 50])
        self.demand = {title: pace * math.exp(chance.gauss(0, 1)) for title in self.prices}
        self.first_day = date(2026, 1, 1) + timedelta(chance.randrange(365))

    def days(self):
        return (self.first_day + timedelta(number) for number in count())

    def sold(self, day):
        """The copies of each title that sold on a day."""
        bustle = SEASON.get(day.month, 1) * WEEK[day.weekday()] * HOLIDAYS.get((day.month, day.day), 1)
        expected = {title: demand * bustle * self.chance.expovariate(1) for title, demand in self.demand.items()}
        return {title: copies for title, mean in expected.items() if (copies := int(mean + self.chance.random()))}

    def price_list(self):
        for _ in self.days():
            sale = self.chance.choice([0.5] + [1] * 30)
            yield {title: round(price * sale, 2) for title, price in self.prices.items()}

    def price_changes(self):
        yield dict(self.prices)
        for _ in self.days():
            changed = self.chance.sample(list(self.prices), self.chance.randint(1, len(self.prices) // 3))
            yield {title: round(self.prices[title] * self.chance.uniform(0.7, 1.3), 2) for title in changed}

    def sales(self):
        for day in self.days():
            yield {f"{day} {title}": round(copies * self.prices[title], 2) for title, copies in self.sold(day).items()}

    def month_to_date(self):
        """Each title's row is overwritten, and starts again on the first of the month."""
        sums = {}
        for day in self.days():
            sums = {} if day.day == 1 else sums
            for title, copies in self.sold(day).items():
                sums[title] = round(sums.get(title, 0) + copies * self.prices[title], 2)
            yield dict(sums)

    def months(self):
        """The same sums, with new rows for each month."""
        for day, sums in zip(self.days(), self.month_to_date(), strict=False):
            yield {f"{day:%Y-%m} {title}": amount for title, amount in sums.items()}

    def receipt_numbers(self):
        """An id that the table does not declare as a key."""
        numbers = count(self.chance.choice([1, 1, 1_001, 500_000]))
        for day in self.days():
            yield {f"{day} {title}": next(numbers) for title in self.sold(day)}

    def stock(self):
        copies = dict.fromkeys(self.prices, 0)
        for day in self.days():
            for title, sold in self.sold(day).items():
                copies[title] = max(copies[title] - sold, 0)
            if day.weekday() == 1 or day == self.first_day:
                copies = {title: left or int(self.demand[title] * 14) + 1 for title, left in copies.items()}
            yield dict(copies)


KINDS = ("price_list", "price_changes", "sales", "month_to_date", "months", "receipt_numbers", "stock")
