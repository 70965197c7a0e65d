"""A partner, who writes files from the shop's books and puts them in a bucket."""

from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from itertools import count
from random import Random

from tests.partners.habits import OUT_OF_SIGHT, draw_habits
from tests.partners.naming import SIX_DIGITS
from tests.partners.sending import Export, Lines, Span, exports_of
from tests.partners.shop import Shop
from tests.support.files import as_csv
from tests.support.memory_store import Store


@dataclass(eq=False)
class Report:
    """What one file says about the books.

    :param written_at: when it was read from the books, which for a correction is after its span
    :param sent_at: when the upload that first brought it had ended
    """

    export: Export
    span: Span
    written_at: datetime
    facts: dict
    content: bytes
    name: str
    sent_at: datetime | None = None
    is_correction: bool = False
    was_corrected: bool = False
    was_copied: bool = False

    @property
    def key(self):
        return f"{self.export.folder}{self.name}.csv"


class Partner:
    def __init__(self, seed):
        self.random = Random(seed)
        self.habits = habits = draw_habits(self.random)
        self.start = datetime.combine(habits.first_day, time(), UTC)
        self.shop = Shop(
            self.random,
            self.start,
            stores=["north", "south"] if habits.sends == "two stores' days" else ["north"],
            is_small="a very small shop" in habits.events,
            is_careless=habits.updated_at == "sometimes forgotten",
        )
        self.exports = exports_of(self.shop, habits)
        self.last_ran = dict.fromkeys(self.exports, self.start - timedelta(seconds=1))
        self.start_counting_at(1)
        self.bucket = Store()
        # A report waits in the outbox until it is uploaded, and is then among the sent.
        self.outbox, self.sent = [], []
        self.has_sent_a_correction_first = False

    @property
    def sends_plain_lines(self):
        return isinstance(self.exports[0], Lines)

    @property
    def has_sent_a_copy(self):
        return any(report.was_copied for report in self.sent)

    def true_options(self):
        """Each answer that is true of this partner, whether or not it is ever asked."""
        naming = self.habits.naming
        # No partner here cuts a file short, so however little a file holds, it is right.
        options = {"max_deleted": 1, "min_rows": 0, "watch_values": False}
        options["order_by"] = "name" if naming.is_ordered else "arrival"
        # Lines have receipt numbers, so the same lines are the same sales. Anything else may truly be as it once was.
        options["on_repeat"] = "skip" if self.sends_plain_lines else "load"
        if self.sends_plain_lines:
            options["on_change"] = "append" if naming.is_reused else "replace"
        if naming.date_order:
            options["date_order"] = naming.date_order
        for export in self.exports:
            options.update(export.true_options)
        return options

    # Writing files.

    def start_counting_at(self, number):
        self.counters = {export: count(number) for export in self.exports}

    def next_name(self, export, moment):
        return self.habits.naming.name(export.stem, moment, next(self.counters[export]), self.random)

    def write(self, export, span, now, name):
        lines = [[row[column] for column in export.columns] for row in export.rows(span)]
        report = Report(export, span, now, export.facts(span), as_csv([export.columns, *lines]).encode(), name)
        self.outbox.append(report)
        return report

    def run_the_exports(self, now, *, is_closed):
        for export in self.exports:
            if not export.is_due(now) or (is_closed and not self.habits.sends_when_quiet):
                continue
            span = Span(self.last_ran[export], now)
            self.last_ran[export] = now
            if export.rows(span) or self.habits.sends_when_quiet:
                self.write(export, span, now, self.next_name(export, now))

    def write_a_correction(self, report, now):
        correction = self.write(report.export, report.span, now, report.name + self.habits.correction_suffix)
        correction.is_correction, report.was_corrected = True, True

    # Uploading and moving files.

    def upload(self, now, reports):
        """Upload some of the outbox at once, a second apart."""
        if self.habits.uploads_by_name:
            reports = sorted(reports, key=lambda report: report.key)
        for position, report in enumerate(reports):
            self.bucket.put(report.key, report.content, now + timedelta(seconds=position), report)
            report.sent_at = now + timedelta(seconds=len(reports))
            if report.is_correction and any(later.span == report.span for later in reports[position + 1 :]):
                self.has_sent_a_correction_first = True
        self.sent += reports
        self.outbox = [report for report in self.outbox if report not in reports]

    def is_where_it_was_put(self, report):
        return self.bucket.deliveries.get(report.key) is report

    def resend(self, report, now):
        key = report.key
        if self.habits.resends_under_a_new_name:
            # A date in a name is the date of what the file holds, so a copy keeps it.
            holds_a_date = self.habits.naming.is_dated or self.habits.naming == SIX_DIGITS
            name = f"{report.name}_resent" if holds_a_date else self.next_name(report.export, now)
            key = f"{report.export.folder}{name}.csv"
            report.was_copied = True
        self.bucket.put(key, report.content, now, report)

    def archive(self, report, now):
        """In a bucket, a file that is moved gets a new upload time."""
        self.bucket.remove(report.key)
        if self.habits.archive != OUT_OF_SIGHT:
            path = self.habits.archive.format(name=report.name, today=now.date())
            self.bucket.put(report.export.folder + path, report.content, now, report)
