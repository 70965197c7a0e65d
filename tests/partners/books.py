"""The books as far as the partner has reported them, and how a table differs from that."""

from collections import Counter
from datetime import timedelta


def as_reported(reports, columns):
    """The rows of each subject, as the books had them when the partner last looked."""
    subjects = {}
    for report in sorted(reports, key=lambda report: report.written_at):
        for subject, rows in report.facts.items():
            if report.export.key and rows and subjects.get(subject):
                # Two exports may each report some of a title's columns.
                rows = [subjects[subject][0] | rows[0]]
            subjects[subject] = rows
    return [tuple(row.get(column) for column in columns) for rows in subjects.values() for row in rows]


def past_states(reports, columns, *, are_dated):
    """The time of each file, with the rows that a history must give for that time.

    A dated file speaks of its date. Of any other, a reader knows only that it was true when it came.
    """

    def time_of(report):
        return report.span.until if are_dated else report.sent_at

    # A correction with no date may count from its own upload or from its file's, so that file's time is not judged.
    times = {time_of(report) for report in reports if are_dated or not report.was_corrected}
    for time in sorted(times):
        known = [report for report in reports if time_of(report) <= time]
        # These few minutes cover the upload, and end before the shop changes anything more.
        yield time + timedelta(minutes=5), as_reported(known, columns)


def difference(expected, found, columns):
    """Lines that say how the rows differ, or none if they are the same."""
    expected, found = Counter(expected), Counter(found)
    lines = []
    for label, rows in (("lacks", expected - found), ("should not have", found - expected)):
        texts = sorted(", ".join(map(str, row)) for row in rows.elements())
        lines += [f"{label}: {text}" for text in texts[:6]]
        if len(texts) > 6:
            lines.append(f"{label} {len(texts) - 6} more")
    return [f"columns: {', '.join(columns)}", *lines] if lines else []
