"""A person's answer to a refusal, or about open rejects."""

from __future__ import annotations

from collections.abc import Sequence

from bookshop_ingest.common.errors import Guard, Refusal
from bookshop_ingest.contract.table import LOAD_ID
from bookshop_ingest.history.facts import Due
from bookshop_ingest.ledger import decisions, loads, problems, rejects
from bookshop_ingest.ledger.decisions import Shown, Verdict
from bookshop_ingest.ledger.deliveries import Deliveries
from bookshop_ingest.ledger.entries import Task
from bookshop_ingest.ledger.loads import PastLoad
from bookshop_ingest.load import table_check
from bookshop_ingest.load.table_check import Finding
from bookshop_ingest.load.undo import Repair, Undoing, about_load
from bookshop_ingest.postgres.connection import Connection
from bookshop_ingest.postgres.database import Warehouse


def accept(
    warehouse: Warehouse,
    load_id: int,
    *,
    skip: bool = False,
    restored: bool = False,
    is_dry_run: bool = False,
    task: Task | None = None,
    by: str | None = None,
) -> str:
    """Record the answer, and return what it has done and what the next run will do.

    :param skip: set the delivery aside, or give up its rejects
    :param restored: the table has changed because it was restored
    :param by: who gives the answer
    """
    with about_load(warehouse, load_id, f"Accepting load {load_id}", is_dry_run=is_dry_run, by=by) as (
        connection,
        shown,
    ):
        if shown.guard == Guard.TABLE_CHANGED and not skip:
            return _explain_change(connection, shown, task or Task(), restored=restored)
        if restored:
            raise Refusal(f"Load {load_id} was not refused because its table had changed; leave out --restored")
        return _set_aside(connection, shown) if skip else _let_past(connection, shown)


def _set_aside(connection: Connection, shown: Shown) -> str:
    """Answer `accept --skip`: give up a load's rejects, or have later runs pass over its file."""
    if shown.has_open_rejects:
        rejects.close_all(connection, [shown.load_id], by=shown.load_id)
        return f"The open rejects of {shown.source} are given up"
    if shown.outcome not in ("refused", "failed") or shown.guard == Guard.TABLE_CHANGED:
        raise Refusal(f"Load {shown.load_id} of {shown.source} is no refused file, and has no open rejects to give up")
    problems.set_aside(connection, shown.load_id)
    if shown.outcome == "failed" or not shown.delivery_id:
        return f"Load {shown.load_id} of {shown.source} is no longer an open problem, unless a run meets it again"
    deliveries = Deliveries(connection, shown.table_id)
    delivery = deliveries.history("").deliveries[shown.delivery_id]
    if not delivery.due:
        _refuse_if_loaded_since(shown)
    if delivery.load_ids:
        deliveries.set_due([shown.delivery_id], None)
        return f"The next run goes on without loading {shown.source} again"
    decisions.decide(connection, [shown.load_id], Verdict.SET_ASIDE)
    return f"The next run passes over {shown.source}, until it changes"


def _let_past(connection: Connection, shown: Shown) -> str:
    """Answer a plain `accept`: lift the guard that refused a load, or have its rejects tried again."""
    if shown.guard:
        if shown.delivery_id and shown.newer_snapshot:
            raise Refusal(
                f"{shown.source} will not load, as the newer snapshot of load {shown.newer_snapshot} has; "
                "there is nothing to accept"
            )
        _refuse_if_loaded_since(shown)
        result = f"The next run lets {shown.source} into {shown.table_name}, though it was refused as {shown.guard}"
    elif shown.has_open_rejects:
        result = f"The next run tries the open rejects of {shown.source} again"
    else:
        raise Refusal(
            f"Load {shown.load_id} of {shown.source} was not refused by a guard that can be lifted, and has no open "
            "rejects; correct the source or the table, or set a refused file aside with --skip"
        )
    decisions.decide(connection, [shown.load_id], Verdict.ACCEPTED)
    return result


def _refuse_if_loaded_since(shown: Shown) -> None:
    if shown.later_load:
        raise Refusal(f"{shown.source} has loaded since, as load {shown.later_load}; to take that back, undo it")


def _explain_change(connection: Connection, shown: Shown, task: Task, *, restored: bool) -> str:
    """Answer a refusal about a changed table: go on from here or, after a restore, bring back what is missing."""
    repair = Repair.of(connection, shown.table_name, shown.table_id)
    _, findings = table_check.examine(repair.own, repair.child_evidence, repair.own.state())
    if not findings:
        return f"{shown.table_name} passes the check now, so the next run goes on"
    if not any(f"{each.evidence.table.name} {each.problem}" in (shown.error or "") for each in findings):
        raise Refusal(f"{shown.table_name} has changed again since load {shown.load_id}; run its feed, and answer that")
    past = repair.past()
    if any(each.strangers - {load.load_id for load in past} for each in findings):
        repair.own.note_unknown_rows()
    decisions.decide(connection, [shown.load_id], Verdict.USED_UP)
    if not restored:
        repair.take_as_it_is()
        return f"The next run goes on from {shown.table_name} as it is now"

    report, undone = list[str](), list[PastLoad]()
    for finding in findings:
        if finding.evidence is repair.own:
            undone = _have_lost_loads_done_again(finding, past, report)
        else:
            report.append(_have_children_load_again(repair, finding))
    if undone:
        return "\n".join([*report, *Undoing(repair, task).take_out_again(undone)])
    repair.take_as_it_is()
    return "\n".join(report)


def _have_lost_loads_done_again(finding: Finding, past: Sequence[PastLoad], report: list[str]) -> list[PastLoad]:
    """Mark the files whose rows a restore has lost to load again. Returns the undone loads that it may have revived."""
    evidence, name = finding.evidence, finding.evidence.table.name
    standing = [each for each in past if not each.voided]
    held = table_check.last_load_held(evidence, finding.census, [each for each in standing if each.has_written])
    is_from_before_a_truncate = any(
        each.voided and not each.undone_by and each.load_id in finding.strangers for each in past
    )
    if held is None or is_from_before_a_truncate:
        cause = (
            f"has no {LOAD_ID} by which to tell what is missing"
            if held is None
            else "is from before it was last emptied"
        )
        raise Refusal(f"{name} {cause}; truncate it, which loads every file again")

    first_lost = next((each.load_id for each in standing if each.load_id > held and each.has_written), None)
    lost = [each for each in standing if first_lost and each.load_id >= first_lost]
    loads.void(evidence.connection, evidence.table_id, [each.load_id for each in lost])
    files = {each.delivery_id for each in lost if each.delivery_id and each.read and not each.retry_of}
    Deliveries(evidence.connection, evidence.table_id).set_due(files, Due.LOST)
    report.append(
        f"{name} lacks {len(lost):,} loads. The next run loads {len(files):,} files again, and reads any API in full."
    )
    if unscheduled := [str(each.load_id) for each in lost if not each.comes_again and each.has_written]:
        report.append(f"No schedule repeats these loads, so run them again yourself: {', '.join(unscheduled[:50])}")
    # An undo that came before the dump has left its mark in it.
    return [each for each in past if (each.undone_by or 0) > held and not (first_lost and each.load_id > first_lost)]


def _have_children_load_again(repair: Repair, finding: Finding) -> str:
    """Mark the files that filled a restored child table to fill it again, and return a line that says so."""
    own, child = repair.own, finding.evidence.table
    held = 0 if finding.strangers else max(finding.census.load_ids, default=0)
    writers = [each for each in loads.past(own.connection, own.table_id, after=held) if not each.voided]
    files = {
        each.delivery_id for each in writers if each.delivery_id and child.name in (each.children or ()) and each.read
    }
    Deliveries(own.connection, own.table_id).set_due(files, Due.CHILDREN)
    loads.forget_watermarks(own.connection, own.table_id)
    return f"The next run fills {child.name} again from {len(files):,} files, and reads any API in full."
