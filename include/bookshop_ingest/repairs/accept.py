"""A person's answer to a refusal, or about open rejects."""

from __future__ import annotations

from collections.abc import Sequence

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.common.questions import Question
from bookshop_ingest.contract.table import LOAD_ID
from bookshop_ingest.ledger import decisions, loads, problems, rejects
from bookshop_ingest.ledger.decisions import Decision, NamedLoad
from bookshop_ingest.ledger.deliveries import Deliveries
from bookshop_ingest.ledger.entries import Task
from bookshop_ingest.ledger.loads import PastLoad
from bookshop_ingest.planning.facts import Due
from bookshop_ingest.postgres.connection import Connection
from bookshop_ingest.postgres.database import Warehouse
from bookshop_ingest.repairs.erase import erase_again
from bookshop_ingest.repairs.held_table import HeldTable, about_load
from bookshop_ingest.repairs.previews import Report, as_confirmed
from bookshop_ingest.repairs.undo import Undoing
from bookshop_ingest.tables import table_check
from bookshop_ingest.tables.table_check import Finding


def accept(
    warehouse: Warehouse,
    load_id: int,
    *,
    skip: bool = False,
    restored: bool = False,
    is_dry_run: bool = False,
    task: Task | None = None,
    by: str | None = None,
    confirms: str | None = None,
) -> Report:
    """Record the answer, and return what it has done and what the next run will do.

    :param skip: set the delivery aside, or give up its rejects
    :param restored: the table has changed because it was restored
    :param by: who gives the answer
    :param confirms: the fingerprint of a dry run's report. The answer is refused unless that still holds.
    """
    subject = f"Accepting load {load_id}"
    with about_load(warehouse, load_id, subject, is_dry_run=is_dry_run, by=by) as (connection, named):
        if named.guard == Question.TABLE_CHANGED and not skip:
            text = _explain_change(connection, named, task or Task(), restored=restored)
        elif restored:
            raise Refusal(f"Load {load_id} was not refused because its table had changed; leave out --restored")
        else:
            text = _set_aside(connection, named) if skip else _let_past(connection, named)
        return as_confirmed(text, named, confirms)


def _set_aside(connection: Connection, named: NamedLoad) -> str:
    """Answer `accept --skip`: give up a load's rejects, or have later runs pass over its file."""
    if named.has_open_rejects:
        rejects.close_all(connection, [named.load_id], by=named.load_id)
        return f"The open rejects of {named.source} are given up"
    if named.outcome not in ("refused", "failed") or named.guard == Question.TABLE_CHANGED:
        raise Refusal(f"Load {named.load_id} of {named.source} is no refused file, and has no open rejects to give up")
    problems.set_aside(connection, named.load_id)
    if named.outcome == "failed" or not named.delivery_id:
        return f"Load {named.load_id} of {named.source} is no longer an open problem, unless a run meets it again"
    deliveries = Deliveries(connection, named.table_id)
    delivery = deliveries.delivery_log("").deliveries[named.delivery_id]
    if not delivery.due:
        _refuse_if_loaded_since(named)
    if delivery.load_ids:
        deliveries.set_due([named.delivery_id], None)
        return f"The next run goes on without loading {named.source} again"
    decisions.decide(connection, [named.load_id], Decision.SET_ASIDE)
    return f"The next run passes over {named.source}, until it changes"


def _let_past(connection: Connection, named: NamedLoad) -> str:
    """Answer a plain `accept`: lift the guard that refused a load, retry its rejects, or let an undone file back in."""
    if named.undone_by and named.delivery_id and decisions.let_back_in(connection, named.delivery_id):
        return f"The next run loads {named.source} again, if it is still there"
    if named.undone_by:
        raise Refusal(
            f"Load {named.load_id} was undone, but nothing keeps {named.source} out; run its feed, with reload=True"
        )
    if named.guard:
        if named.delivery_id and named.newer_snapshot:
            raise Refusal(
                f"{named.source} will not load, as the newer snapshot of load {named.newer_snapshot} has; "
                "there is nothing to accept"
            )
        _refuse_if_loaded_since(named)
        result = f"The next run lets {named.source} into {named.table_name}, though it was refused as {named.guard}"
    elif named.has_open_rejects:
        result = f"The next run tries the open rejects of {named.source} again"
    else:
        raise Refusal(
            f"Load {named.load_id} of {named.source} was not refused by a guard that can be lifted, and has no open "
            "rejects; correct the source or the table, or set a refused file aside with --skip"
        )
    decisions.decide(connection, [named.load_id], Decision.ACCEPTED)
    return result


def _refuse_if_loaded_since(named: NamedLoad) -> None:
    if named.later_load:
        raise Refusal(f"{named.source} has loaded since, as load {named.later_load}; to take that back, undo it")


def _explain_change(connection: Connection, named: NamedLoad, task: Task, *, restored: bool) -> str:
    """Answer a refusal about a changed table: go on from here or, after a restore, bring back what is missing."""
    held = HeldTable.of(connection, named.table_name, named.table_id)
    _, findings = table_check.examine(held.own, held.child_checks, held.own.state())
    if not findings:
        return f"{named.table_name} passes the check now, so the next run goes on"
    if not any(each.code in (named.findings or ()) for each in findings):
        raise Refusal(f"{named.table_name} has changed again since load {named.load_id}; run its feed, and answer that")
    past = held.past()
    if any(each.unexpected_ids - {load.load_id for load in past} for each in findings):
        held.own.note_unknown_rows()
    decisions.decide(connection, [named.load_id], Decision.USED_UP)
    if not restored:
        erased_again = erase_again(held)
        held.take_as_it_is()
        return "\n".join([f"The next run goes on from {named.table_name} as it is now", *erased_again])

    report, undone = list[str](), list[PastLoad]()
    for finding in findings:
        if finding.restore_check is held.own:
            undone = _mark_lost_loads(finding, past, report)
        else:
            report.append(_mark_children_to_load_again(held, finding))
    if undone:
        report.append(Undoing(held, task).take_out_again(undone))
    erased_again = erase_again(held)
    if erased_again or not undone:
        held.take_as_it_is()
    return "\n".join([*report, *erased_again])


def _mark_lost_loads(finding: Finding, past: Sequence[PastLoad], report: list[str]) -> list[PastLoad]:
    """Mark the files whose rows a restore has lost to load again. Returns the undone loads that it may have revived."""
    restore_check, name = finding.restore_check, finding.restore_check.table.name
    standing = [each for each in past if not each.voided]
    held = table_check.last_load_held(restore_check, finding.scan, [each for each in standing if each.has_written])
    is_from_before_a_truncate = any(
        each.voided and not each.undone_by and each.load_id in finding.unexpected_ids for each in past
    )
    if held is None or is_from_before_a_truncate:
        cause = (
            f"has no {LOAD_ID} by which to tell what is missing"
            if held is None
            else "is from before it was last emptied"
        )
        raise Refusal(f"{name} {cause}; truncate it, which loads every file again")

    missing = [
        each for each in past if each.load_id > held and each.has_written and (each.undone_by or not each.voided)
    ]
    # A load that wrote nothing is lost too, if it confirmed the rows of one that is lost or has been undone.
    lost = [each for each in standing if missing and each.load_id >= missing[0].load_id]
    first_lost = next((each.load_id for each in missing if not each.voided), None)
    loads.void(restore_check.connection, restore_check.table_id, [each.load_id for each in lost])
    files = {each.delivery_id for each in lost if each.delivery_id and each.read and not each.retry_of}
    Deliveries(restore_check.connection, restore_check.table_id).set_due(files, Due.LOST)
    report.append(
        f"{name} lacks {len(lost):,} loads. The next run loads {len(files):,} files again, and reads any API in full."
    )
    if unscheduled := [str(each.load_id) for each in lost if not each.is_routine_run and each.has_written]:
        report.append(f"No schedule repeats these loads, so run them again yourself: {', '.join(unscheduled[:50])}")
    # An undo that came before the dump has left its mark in it.
    return [each for each in past if (each.undone_by or 0) > held and not (first_lost and each.load_id > first_lost)]


def _mark_children_to_load_again(held: HeldTable, finding: Finding) -> str:
    """Mark the files that filled a restored child table to fill it again, and return a line that says so."""
    own, child = held.own, finding.restore_check.table
    last_held = 0 if finding.unexpected_ids else max(finding.scan.load_ids, default=0)
    writers = [each for each in loads.past(own.connection, own.table_id, after=last_held) if not each.voided]
    files = {
        each.delivery_id for each in writers if each.delivery_id and child.name in (each.children or ()) and each.read
    }
    Deliveries(own.connection, own.table_id).set_due(files, Due.CHILDREN)
    loads.forget_watermarks(own.connection, own.table_id)
    return f"The next run fills {child.name} again from {len(files):,} files, and reads any API in full."
