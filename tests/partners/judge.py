"""Runs a partner's feeds each night, answers what they ask, and holds the table against the books."""

from dataclasses import dataclass, field

from bookshop_ingest.common.errors import Doubt, Refusal
from tests.partners import books
from tests.partners.events import Month
from tests.partners.partner import Partner
from tests.partners.sending import COLUMN_TYPES
from tests.support.bucket import load_from

MOST_RUNS_A_NIGHT = 12
FILES_SHOWN = 12


class Fault(Exception):
    def __init__(self, kind, *details):
        super().__init__(kind)
        self.kind, self.details = kind, details


@dataclass
class Feed:
    """
    :param settled: the questions that an option has answered for good
    :param accepted: for each question that `accept` has answered, the night on which it did
    """

    folder: str
    options: dict
    settled: set = field(default_factory=set)
    accepted: dict = field(default_factory=dict)


@dataclass
class Verdict:
    """
    :param asked: each question that was answered, with its answer
    :param faults: each fault's kind, with an account of it
    """

    asked: list = field(default_factory=list)
    faults: list = field(default_factory=list)


class Judge:
    def __init__(self, db, seed, number):
        self.db, self.seed, self.number = db, seed, number
        self.partner = Partner(f"{seed}/{number}")
        self.habits = self.partner.habits
        self.columns = list(dict.fromkeys(column for export in self.partner.exports for column in export.columns))
        self.feeds = self.feeds_of_a_newcomer()
        self.verdict = Verdict()
        self.night, self.day, self.happened = 0, None, []

    def feeds_of_a_newcomer(self):
        history = {"history": True} if self.habits.keeps_history else {}
        entries = {export.folder: dict(export.options) | history for export in self.partner.exports}
        feeds = [Feed(folder, options) for folder, options in entries.items()]
        # Either of two tasks may be the one that runs first.
        self.partner.random.shuffle(feeds)
        return feeds

    def create_the_table(self):
        definitions = [f"{column} {COLUMN_TYPES[column]}" for column in self.columns]
        if self.habits.has_load_id:
            definitions.append("_load_id bigint")
        if key := self.partner.exports[0].key:
            definitions.append(f"primary key ({key})")
        self.db.reset()
        self.db.create(", ".join(definitions))

    def judge_a_month(self):
        """The month ends at the first fault that leaves a night red or a table wrong."""
        self.create_the_table()
        month, last_listing = Month(self.partner), {}
        try:
            for night, day in enumerate(month.days, 1):
                self.night, self.day, self.happened = night, day, month.play(day)
                # A night with no new file is passed over to save time. The next run meets the old files anyway.
                if self.partner.bucket.stored != last_listing:
                    last_listing = dict(self.partner.bucket.stored)
                    for feed in self.feeds:
                        self.run_until_green(feed)
                    self.check_the_table()
                    self.check_the_history()
        except Fault as fault:
            self.record(fault)
        return self.verdict

    # Red nights.

    def run_until_green(self, feed):
        for _ in range(MOST_RUNS_A_NIGHT):
            try:
                load_from(self.db.destination(**feed.options), self.partner.bucket, feed.folder)
            except Refusal as refusal:
                self.answer(feed, refusal)
            except Exception as error:
                raise Fault("a crash", repr(error)) from error
            else:
                return
        raise Fault("no true answer", f"{feed.folder} is still red after {MOST_RUNS_A_NIGHT} answers.")

    def answer(self, feed, refusal):
        if not isinstance(refusal, Doubt):
            raise Fault("no true answer", "The refusal asks no question.", str(refusal))
        question = str(refusal.question)
        if question in feed.settled:
            raise Fault("asked twice", f"An option had answered {question!r}.", str(refusal))

        named = [dict(answer.options) for answer in refusal.answers]
        if not named:
            self.accept(feed, question, refusal)
            return
        if self.names_give_the_answer(feed, {option for options in named for option in options}):
            self.record(Fault("a needless question", f"The names already answer {question!r}.", str(refusal)))
        options = self.first_true_answer(named)
        if options is None:
            raise Fault("no true answer", f"None of {named} is true of this partner.", str(refusal))
        feed.options |= options
        feed.settled.add(question)
        self.verdict.asked.append((question, ", ".join(f"{name}={value!r}" for name, value in options.items())))

    def first_true_answer(self, named):
        truth = self.partner.true_options()
        for options in named:
            # A refusal cannot know the columns for `replace_by`, so a person fills them in.
            if all(name in truth and (name == "replace_by" or truth[name] == options[name]) for name in options):
                return {name: truth[name] for name in options}
        return None

    def accept(self, feed, question, refusal):
        """`accept` is a true answer only to something that happened once."""
        if not self.happened:
            raise Fault("no true answer", "Only `accept` is named, but the day was an ordinary one.", str(refusal))
        first_night = feed.accepted.setdefault(question, self.night)
        if first_night != self.night:
            raise Fault("asked twice", f"{question!r} was accepted on night {first_night}.", str(refusal))
        self.db.accept(refusal.load_id)
        self.verdict.asked.append((question, "accept"))

    def names_give_the_answer(self, feed, options):
        """Whether the feed's own names so far settle a question that these options would answer."""
        partner = self.partner
        times = [report.span.until for report in partner.sent if report.export.folder == feed.folder]
        if not self.habits.naming.gives_plain_dates(times):
            return False
        # A date says nothing about two files that both have it.
        if "order_by" in options:
            return not partner.has_sent_a_correction_first
        if "on_repeat" in options:
            return not (partner.sends_plain_lines and partner.has_sent_a_copy)
        if "one_sender" in options:
            has_one_series = not (self.habits.correction_suffix or partner.has_sent_a_copy)
            # A name cannot tell a restated day from a wrong date in the rows, so only the last file's days are free.
            return has_one_series and self.habits.sends not in ("two stores' days", "only restated days")
        return "date_order" in options

    # Green nights.

    def check_the_table(self):
        found = self.db.run(f"select {', '.join(self.columns)} from t")
        if lines := books.difference(books.as_reported(self.partner.sent, self.columns), found, self.columns):
            raise Fault("a wrong table", *lines)

    def check_the_history(self):
        if not self.habits.keeps_history:
            return
        states = self.db.run(f"select _valid_from, _valid_to, {', '.join(self.columns)} from t_history")
        for time, expected in books.past_states(self.partner.sent, self.columns, are_dated=self.habits.naming.is_dated):
            found = [tuple(row) for start, end, *row in states if start <= time and (end is None or time < end)]
            if lines := books.difference(expected, found, self.columns):
                raise Fault("a wrong history", f"as of {time:%Y-%m-%d %H:%M}", *lines)

    # The account of a fault.

    def record(self, fault):
        lines = [
            f"Partner {self.number}: {fault.kind} on night {self.night}, {self.day:%A %Y-%m-%d}",
            f"replay: PARTNERS_SEED={self.seed} PARTNER={self.number} ./dev test tests/partners",
            f"habits: {self.habits}",
            *(f"feed {feed.folder}: {feed.options}" for feed in self.feeds),
            f"that day: {', '.join(self.happened) or 'nothing unusual'}",
            *self.listing(),
            *fault.details,
        ]
        self.verdict.faults.append((fault.kind, "\n    ".join(lines)))

    def listing(self):
        files = sorted(self.partner.bucket.stored.items(), key=lambda item: item[1].modified)
        lines = [f"files, by upload (the last {min(len(files), FILES_SHOWN)} of {len(files)}):"]
        for key, file in files[-FILES_SHOWN:]:
            rows = self.partner.bucket.deliveries[key].content.count(b"\n") - 1
            lines.append(f"  {file.modified:%Y-%m-%d %H:%M:%S}  {rows:3} rows  content {file.etag[:6]}  {key}")
        return lines
