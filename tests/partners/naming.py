"""How partners name their files, and what a reader could learn from those names."""

from dataclasses import dataclass

# Each way to write a date comes with the `date_order` that a reader may have to be told, or None if it is plain.
DATES = {
    "{stem}_%Y-%m-%d": None,
    "{stem}_%Y%m%d": None,
    "{stem}_%Y_%m_%d": None,
    "{stem}_%d-%b-%Y": None,
    "{stem}_%d%b%Y": None,
    "{stem} %d %B %Y": None,
    "{stem} %b %d, %Y": None,
    "{stem}_%d-%m-%Y": "dmy",
    "{stem}_%d.%m.%Y": "dmy",
    "{stem}_%d%m%Y": "dmy",
    "{stem}_%d-%m-%y": "dmy",
    "{stem}_%m-%d-%Y": "mdy",
    "{stem}_%m_%d_%Y": "mdy",
}
DATES_IN_FRONT = ["%Y-%m-%d_{stem}", "%Y/%m/%d/{stem}", "dt=%Y-%m-%d/{stem}"]
TIMES = ["T%H%M%S", "T%H:%M:%SZ", "_%H%M", "_%H-%M-%S", " %H.%M", " %I.%M %p"]


@dataclass(frozen=True)
class Naming:
    """
    :param template: for `strftime`, and then for `format`
    :param is_dated: each name holds its file's full date
    :param is_ordered: the names alone give the order of the files
    :param is_reused: a name comes again, for a new file
    """

    template: str
    is_dated: bool = False
    is_ordered: bool = False
    is_reused: bool = False
    date_order: str | None = None

    def name(self, stem, moment, number, random):
        """A file's name, without its extension."""
        parts = {"stem": stem, "number": number, "epoch": int(moment.timestamp()), "id": random.randbytes(6).hex()}
        return moment.strftime(self.template).format(**parts)

    def gives_plain_dates(self, moments):
        """Whether the names of the files of these moments can be read in only one way."""
        if not self.is_dated:
            return False
        if self.date_order is None:
            return True
        # A year of two digits could be a day, so no later name settles it.
        return "%Y" in self.template and any(moment.day > 12 for moment in moments)


ONE_NAME = Naming("{stem}", is_reused=True)
# A date such as 250314 may as well be a counter, so it gives only an order.
SIX_DIGITS = Naming("{stem}_%y%m%d", is_ordered=True)


def a_date(random):
    template = random.choice([*DATES, *DATES_IN_FRONT])
    return Naming(template, is_dated=True, is_ordered=True, date_order=DATES.get(template))


def a_time(random):
    date = random.choice(list(DATES))
    return Naming(date + random.choice(TIMES), is_dated=True, is_ordered=True, date_order=DATES[date])


def six_digits(random):
    return SIX_DIGITS


def an_epoch(random):
    return Naming(random.choice(["{stem}_{epoch}", "{stem}_{epoch}000"]), is_ordered=True)


def a_counter(random):
    return Naming(random.choice(["{stem}_{number}", "{stem}_{number}", "{stem}_{number:05}"]), is_ordered=True)


def a_random_id(random):
    return Naming("{stem}_{id}")


def a_weekday(random):
    return Naming(random.choice(["{stem}_%a", "{stem}_%A"]), is_reused=True)


def one_name_for_ever(random):
    return ONE_NAME


def draw_naming(random, *, is_hourly):
    weights = {a_time: 3, an_epoch: 2, a_counter: 3, a_random_id: 2}
    if not is_hourly:
        # With these names, an hourly file would overwrite the last before any run had seen it.
        weights |= {a_date: 8, six_digits: 1, a_weekday: 2, one_name_for_ever: 2}
    [way] = random.choices(list(weights), list(weights.values()))
    return way(random)
