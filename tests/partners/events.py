"""What happens to a shop and its partner in a month, day by day."""

from datetime import timedelta

from tests.partners.sending import StockChanges, WholeList
from tests.partners.shop import CLOSING_HOUR, OPENING_HOURS

NIGHTS = 30


class Month:
    def __init__(self, partner):
        self.partner, self.shop = partner, partner.shop
        self.habits, self.random = partner.habits, partner.random
        self.days = [partner.start + timedelta(days=number) for number in range(NIGHTS)]
        self.closed_days = self.draw_closed_days()
        self.days_offline = self.draw_days_offline()
        self.days_until_archived = 1 if self.habits.naming.is_reused else self.random.choice([1, 3, 7])
        # These are the events since the last upload that a run has seen.
        self.happened = []

    def has(self, event):
        return event in self.habits.events

    def happens(self, event, chance):
        return self.has(event) and self.random.random() < chance

    def draw_closed_days(self):
        return {day for day in self.days[1:] if self.happens("quiet days", 0.2)}

    def draw_days_offline(self):
        """Backlogs fall where names sort badly: as a counter gains a digit, and as the month turns."""
        if not self.has("a backlog"):
            return set()
        first = self.random.randint(2, 20)
        files_a_day = len(OPENING_HOURS) if self.habits.is_hourly else 1
        self.partner.start_counting_at(99 - first * files_a_day)
        months_last_days = [day for day in self.days if (day + timedelta(days=2)).day <= 2]
        return {*self.days[first : first + 2], *months_last_days}

    def play(self, day):
        """Play one day, from its start to the night's run, and return what was unusual about it."""
        if day - timedelta(days=1) not in self.days_offline:
            self.happened = []
        elif day not in self.days_offline:
            self.happened.append("a backlog")
        if day in self.closed_days:
            self.happened.append("a quiet day")

        self.before_opening(day)
        for hour in OPENING_HOURS:
            start, end = day.replace(hour=hour), day.replace(hour=hour + 1)
            if day not in self.closed_days:
                self.trade(start)
            self.partner.run_the_exports(end, is_closed=day in self.closed_days)
            self.upload(day, end + timedelta(minutes=2))
        return self.happened

    def upload(self, day, now):
        if day in self.days_offline:
            return
        reports = self.partner.outbox
        if self.has("a late list"):
            # The list comes two mornings late, when the changes of the day after it have loaded.
            yesterday = day - timedelta(days=1)
            held = [each for each in reports if isinstance(each.export, WholeList) and each.written_at > yesterday]
            reports = [each for each in reports if each not in held]
        self.partner.upload(now, reports)

    # In the shop.

    def trade(self, start):
        if self.has("weekend offers"):
            self.shop.start_or_end_the_weekend_offer(start + timedelta(minutes=10))
        self.shop.trade_for_an_hour(start)
        if start.hour + 1 == CLOSING_HOUR:
            self.before_closing(start + timedelta(minutes=55))

    def before_closing(self, now):
        self.shop.revise_the_forecast(now.date())
        if self.happens("a voided sale", 0.3):
            self.void_a_sale(now)
        if self.happens("titles that come and go", 0.35):
            self.change_the_range(now)

    def void_a_sale(self, now):
        sales = self.partner.exports[0].sales_that_it_can_void(now.date())
        if sales:
            self.shop.void(now, self.random.choice(sales))
            self.happened.append("a voided sale")

    def change_the_range(self, now):
        exports = self.partner.exports
        steps = [self.shop.add_a_title]
        # Only a whole list can show that a title has gone.
        if isinstance(exports[0], WholeList):
            steps += [self.shop.withdraw_a_title, self.shop.withdraw_a_title]
            # A list that was passed over never deleted the title, so which of its cells outlive the gap is not settled.
            if not isinstance(exports[-1], StockChanges):
                steps.append(self.shop.bring_a_title_back)
        self.random.choice(steps)(now)
        self.happened.append("a title that came or went")

    # At the partner's.

    def before_opening(self, day):
        is_online = day not in self.days_offline
        if self.has("archiving") and is_online:
            self.archive_old_files(day.replace(hour=6))
        if self.happens("a correction", 0.2):
            self.correct_a_file(day.replace(hour=7))
        elif is_online and self.happens("a resend", 0.2):
            self.resend_a_file(day.replace(hour=7))
        self.upload(day, day.replace(hour=8))

    def archive_old_files(self, now):
        # A correction that came under a name which archiving had just freed could be taken for a new file.
        if any(report.is_correction for report in self.partner.outbox):
            return
        for report in self.partner.sent:
            is_old = (now.date() - report.sent_at.date()).days >= self.days_until_archived
            if is_old and self.partner.is_where_it_was_put(report):
                self.partner.archive(report, now)

    def recent_reports(self, now, *, may_be_older):
        """The last export's report of yesterday's close, or else any of its last few."""
        export = self.partner.exports[-1]
        reports = [each for each in self.partner.sent + self.partner.outbox if each.export is export]
        reports = [each for each in reports if not each.was_corrected]
        if may_be_older:
            return reports[-5:]
        last_close = now.replace(hour=CLOSING_HOUR) - timedelta(days=1)
        return [each for each in reports if each.span.until == last_close]

    def can_be_corrected(self, report):
        # A copy under the next number would seem to be newer than a correction of its original.
        if report.is_correction or report.was_copied:
            return False
        if report.sent_at:
            return self.partner.is_where_it_was_put(report)
        # In a backlog, only a number in its name can show which of the two files is the correction.
        has_one_feed = len({export.folder for export in self.partner.exports}) == 1
        return self.habits.correction_suffix == "-v2" and has_one_feed

    def correct_a_file(self, now):
        may_be_older = self.partner.exports[-1].stays_current and not self.habits.naming.is_reused
        reports = [each for each in self.recent_reports(now, may_be_older=may_be_older) if self.can_be_corrected(each)]
        if reports:
            report = self.random.choice(reports)
            if report.export.put_something_right(report.span):
                self.partner.write_a_correction(report, now)
                self.happened.append("a correction")

    def resend_a_file(self, now):
        # Without a date, an old list that is sent again cannot be told from a return to the old prices.
        naming = self.habits.naming
        may_be_older = naming.is_dated or (self.partner.sends_plain_lines and not naming.is_reused)
        reports = self.recent_reports(now, may_be_older=may_be_older)
        reports = [each for each in reports if self.partner.is_where_it_was_put(each)]
        if reports and not self.partner.outbox:
            self.partner.resend(self.random.choice(reports), now)
            self.happened.append("a resend")
