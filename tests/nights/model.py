"""The promise in plain terms.

After a green run, a table holds what you would get by applying each distinct delivery once, in order, leaving out those
that a person has undone or set aside. What a person has done to the table stays done, until newer data for that row
comes.
"""

from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time


@dataclass(eq=False)
class Delivery:
    """:param corrects: in a table with no key, the delivery whose name it took"""

    rows: list[dict]
    arrived_at: datetime
    dated: date | None = None
    corrects: "Delivery | None" = None


@dataclass(eq=False)
class Edit:
    """A person sets one value of a row, or deletes the row if there is no column.

    :param after: the deliveries that had come by then
    :param outranked_by: those that came later and, though they are earlier in the order, were newer data for the row
    :param kept: the row's values that an undo has had to leave
    """

    row: dict
    column: str | None
    after: list[Delivery]
    outranked_by: list[Delivery] = field(default_factory=list)
    kept: dict = field(default_factory=dict)


def in_order(deliveries, all_seen):
    def place(delivery):
        dates_so_far = [each.dated for each in all_seen if each.dated and each.arrived_at <= delivery.arrived_at]
        return delivery.dated or max(dates_so_far, default=date.min), delivery.arrived_at

    return sorted(deliveries, key=place)


def appended(deliveries, fits):
    corrected = set()
    for delivery in deliveries:
        while delivery := delivery.corrects:
            corrected.add(delivery)
    return [row for delivery in deliveries if delivery not in corrected for row in delivery.rows if fits(row)]


def replaced_by_day(deliveries, fits, *, has_key=False):
    table = []
    for delivery in deliveries:
        days = {row["day"] for row in delivery.rows}
        rejected = {row["id"] for row in delivery.rows if has_key and not fits(row)}
        table = [row for row in table if row["day"] not in days or row["id"] in rejected]
        table += filter(fits, delivery.rows)
    return table


def rows_for(edit, delivery, fits):
    """A delivery's rows with the edit's key. A rejected one was never in the table, so the edit is no answer to it."""
    return [row for row in delivery.rows if row["id"] == edit.row["id"] and fits(row)]


def is_newer_data(delivery, later, table, edit, fits):
    """Whether a late file has a higher version of the row, or the newest values for a purged row that has come back.

    :param later: the deliveries that are after it in the order
    """
    filled_later = {name for each in later for row in rows_for(edit, each, fits) for name in row}
    return any(
        row.get("version", 0) > stored.get("version", row.get("version", 0))
        or (not edit.column and not row.keys() <= filled_later)
        for stored in table
        for row in rows_for(edit, delivery, fits)
        if stored["id"] == row["id"]
    )


def merged(deliveries, fits, edits=(), *, are_snapshots=False):
    table, waiting = {}, list(edits)

    def had_data_for(edit, delivery):
        return delivery in edit.after and (are_snapshots or rows_for(edit, delivery, fits))

    def apply(rows):
        for row in filter(fits, rows):
            stored = table.get(row["id"], {})
            if are_snapshots or row.get("version", 0) >= stored.get("version", 0):
                table[row["id"]] = stored | row
                if row.get("gone"):
                    del table[row["id"]]

    for position in range(len(deliveries) + 1):
        for edit in [each for each in waiting if not any(had_data_for(each, d) for d in deliveries[position:])]:
            waiting.remove(edit)
            if edit.column:
                table.setdefault(edit.row["id"], dict(edit.row)).update(
                    edit.kept | {edit.column: edit.row[edit.column]}
                )
            else:
                table.pop(edit.row["id"], None)
            for newer in (each for each in deliveries[:position] if each in edit.outranked_by):
                apply(row for row in newer.rows if row["id"] == edit.row["id"])
        if position == len(deliveries):
            continue
        rows = deliveries[position].rows
        if are_snapshots:
            table = {key: row for key, row in table.items() if key in [each["id"] for each in rows]}
        apply(rows)
    return list(table.values())


def states(deliveries, fits, *, are_snapshots):
    """Each key's values with their periods. Of two deliveries of one date, the later stands for both."""
    history = []
    for position, delivery in enumerate(deliveries, 1):
        if position < len(deliveries) and valid_from(deliveries[position]) == valid_from(delivery):
            continue
        table = {row["id"]: row["value"] for row in merged(deliveries[:position], fits, are_snapshots=are_snapshots)}
        for state in (each for each in history if each[3] is None):
            if table.get(state[0]) == state[1]:
                del table[state[0]]
            else:
                state[3] = valid_from(delivery)
        history += [[key, value, valid_from(delivery), None] for key, value in table.items()]
    return sorted(map(tuple, history), key=lambda state: (state[0], state[2]))


def valid_from(delivery):
    return datetime.combine(delivery.dated, time(), UTC) if delivery.dated else delivery.arrived_at


def leave_edited_rows_whole(undone, edits, fits):
    """An undo takes back only whole rows, so one that a person has edited keeps the undone delivery's other values."""
    for edit in (each for each in edits if each.column and undone in each.after):
        for row in rows_for(edit, undone, fits):
            edit.kept |= {name: edit.row[name] for name in row if name in edit.row}
