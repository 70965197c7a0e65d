"""The page's routes. Each needs Airflow's login."""

from contextlib import suppress
from dataclasses import replace
from datetime import date
from itertools import groupby
from tempfile import SpooledTemporaryFile
from typing import Annotated

from fastapi import APIRouter, Depends, Query
from fastapi.responses import Response, StreamingResponse
from pydantic import BeforeValidator
from starlette.background import BackgroundTask

from bookshop_ingest import Refusal
from bookshop_ingest.inspection import MIB, read_table, rejects_csv
from bookshop_plugins import task_records
from bookshop_plugins.airflow_internals import get_user
from bookshop_plugins.page.access import CurrentVisit, Notice, Visit
from bookshop_plugins.page.feed_rows import FeedRow, with_mirrors_folded
from bookshop_plugins.page.feeds import all_feeds, feeds_of_table, one_feed
from bookshop_plugins.page.queries import PAGE_SIZE, Ledger, Row
from bookshop_plugins.page.rendering import render
from bookshop_plugins.page.row_states import history_of, states_of
from bookshop_plugins.page.sample import sample_changes
from bookshop_plugins.page.search import Search

Text = Annotated[str, Query(max_length=2_000, pattern=r"^[^\x00]*$")]
Id = Annotated[int, Query(ge=0, lt=2**63)]
FeedId = Annotated[int, Query(ge=0, lt=2**31)]
# A form sends a date that was left blank as empty text.
Day = Annotated[date | None, BeforeValidator(lambda text: text or None)]

_CAUSES_SHOWN = 20
_EXAMPLES_SHOWN = 5

router = APIRouter(dependencies=[Depends(get_user)])


@router.get("/")
def overview(visit: CurrentVisit) -> Response:
    try:
        with visit.ledger() as ledger:
            feeds = with_mirrors_folded(all_feeds(ledger.dag_ids, visit.conn_id, ledger))
            totals = ledger.table_totals()
            audit = {"backlog": ledger.audit_backlog(), "swept": ledger.last_sweep()}
    except Notice as notice:
        # What Airflow knows matters most when no load can reach the warehouse.
        if not (feeds := with_mirrors_folded(all_feeds(visit.readable_dag_ids(), visit.conn_id, None))):
            raise
        return render("overview", visit.conn_id, notice.status, feeds=feeds, notice=notice)
    mirrored = {row.status.table for feed in feeds for row in feed.tables if row.status}
    tables = {name: list(rows) for name, rows in groupby(totals, lambda row: row["table_name"]) if name not in mirrored}
    return render("overview", visit.conn_id, feeds=feeds, notice=None, tables=tables, **audit)


@router.get("/feed")
def feed(visit: CurrentVisit, id: FeedId, outcome: Text = "", before: Id = 0) -> Response:
    with visit.ledger() as ledger:
        if not ((rows := one_feed(ledger, id)) and (status := rows[0].status)):
            raise Notice(404, "No such feed", f"There is no feed {id} in a DAG that you may read.")
        dag_ids = [total["dag_id"] for total in ledger.table_totals(status.table)]
        loads = ledger.loads(dag_ids, feed_id=id, outcome=outcome, before=before)
        problems = _open_problems(ledger, rows)
    filters = {"id": id, "outcome": outcome}
    return render("feed", visit.conn_id, row=rows[0], problems=problems, loads=loads, filters=filters, before=before)


@router.get("/table")
def table(
    visit: CurrentVisit, name: Text, outcome: Text = "", dag_id: Text = "", source: Text = "", before: Id = 0
) -> Response:
    with visit.ledger() as ledger:
        contract = None
        with suppress(Refusal):  # A table that is gone still has its loads.
            contract = read_table(ledger.connection, name, writable=False)
        name = contract.name if contract else name
        # A child table or a history has no loads of its own, so it shows those of the table that owns it.
        loaded = name if ledger.has_loads(name) else ledger.owner_of(name) or name
        totals = ledger.table_totals(loaded)
        feeds = feeds_of_table(ledger, loaded)
        if not (totals or feeds or (contract and not ledger.has_loads(loaded))):
            text = f"No DAG that you may read has loaded a table {name}. A load with a .sql file creates its own."
            raise Notice(404, "No such table", text)
        dag_ids = [dag_id] if dag_id else [total["dag_id"] for total in totals]
        loads = ledger.loads(dag_ids, table_name=loaded, source=source, outcome=outcome, before=before)
        problems = _open_problems(ledger, feeds)
        more = {"loaded": loaded, "erasures": ledger.erasures(loaded), "history": history_of(ledger, name)}
    filters = {"name": name, "outcome": outcome, "dag_id": dag_id, "source": source}
    values = {"contract": contract, "totals": totals, "feeds": feeds, "problems": problems, "loads": loads}
    return render("table", visit.conn_id, filters=filters, before=before, **values, **more)


@router.get("/row")
def row(visit: CurrentVisit, table: Text, key: Annotated[list[Text], Query()]) -> Response:
    with visit.ledger() as ledger:
        if not (ledger.table_totals(table) and (history := history_of(ledger, table))):
            raise Notice(404, "No such history", f"No DAG that you may read keeps a history of {table}.")
        contract = read_table(ledger.connection, table, writable=False)
        if len(key) != len(contract.key):
            raise Notice(422, "This address is not right", f"The key of {table} is {', '.join(contract.key)}.")
        states = states_of(ledger, contract, history, key)
    return render("row", visit.conn_id, contract=contract, key=key, states=states)


@router.get("/run")
def run(visit: CurrentVisit, id: Id, before: Id = 0) -> Response:
    with visit.ledger() as ledger:
        if not (found := ledger.run(id)):
            raise Notice(404, "No such run", f"There is no run {id} in a DAG that you may read.")
        return _run_view(ledger, visit, found, [], before)


@router.get("/task")
def task(visit: CurrentVisit, dag_id: Text, run_id: Text, task_id: Text, map_index: Text = "") -> Response:
    """The task's tab: the last run of its feed, in the warehouse that the task named."""
    # For a task that is not mapped, the UI leaves its placeholder as it is.
    index = int(map_index) if map_index.isdecimal() and len(map_index) < 10 else -1
    if dag_id in visit.readable_dag_ids():
        announced = task_records.announced_target(dag_id, run_id, task_id, index)
        visit = replace(visit, conn_id=announced.get("warehouse_conn_id") or visit.conn_id)
    with visit.ledger() as ledger:
        if runs := ledger.mirror_runs(dag_id, run_id, task_id, index):
            return render("mirror", visit.conn_id, runs=runs)
        if runs := ledger.task_runs(dag_id, run_id, task_id, index):
            return _run_view(ledger, visit, runs[0], runs[1:], 0)
        # An undo or an erasure has a row among the loads, but belongs to no run of a feed.
        if loads := ledger.loads([dag_id], run_id=run_id, task_id=task_id, map_index=index):
            return _load_view(ledger, visit, loads[0], None, 0)
    text = "This task is not a load, has not started, or failed before it reached the ledger. Its log says which."
    raise Notice(200, "No loads", text)


@router.get("/load")
def load(visit: CurrentVisit, id: Id, cause: int | None = None, after: Id = 0) -> Response:
    with visit.ledger() as ledger:
        return _load_view(ledger, visit, _visible_load(ledger, id), cause, after)


@router.get("/search")
def search(
    visit: CurrentVisit,
    text: Text = "",
    since: Day = None,
    until: Day = None,
    table: Text = "",
    feed: FeedId = 0,
    load: Id = 0,
    all_rows: bool = False,
    before: Id = 0,
) -> Response:
    sought = Search(text.strip(), since, until, table, feed, load, all_rows)
    with visit.ledger() as ledger:
        found = {"loads": sought.loads(ledger, before), "rejects": [], "is_partial": False}
        if sought.text and not before:  # Only the first page of a search for some text lists rejects.
            found |= {"rejects": sought.rejects(ledger), "is_partial": sought.has_left_out_rows(ledger)}
    return render("search", visit.conn_id, sought=sought, before=before, **found)


@router.get("/rejects.csv")
def download(visit: CurrentVisit, id: Id) -> Response:
    # The file is spooled, so that a slow browser holds no transaction open.
    file = SpooledTemporaryFile(max_size=MIB)  # noqa: SIM115
    with visit.ledger() as ledger:
        _visible_load(ledger, id)
        for lines in rejects_csv(ledger.connection, id):
            file.write(lines)
    file.seek(0)
    headers = {
        "Content-Disposition": f'attachment; filename="rejects-{id}.csv"',
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-store",
    }
    blocks = iter(lambda: file.read(MIB), b"")
    return StreamingResponse(blocks, media_type="text/csv", headers=headers, background=BackgroundTask(file.close))


def _visible_load(ledger: Ledger, load_id: int) -> Row:
    if (found := ledger.load(load_id)) is None:
        raise Notice(404, "No such load", f"There is no load {load_id} in a DAG that you may read.")
    return found


def _open_problems(ledger: Ledger, feeds: list[FeedRow]) -> list[Row]:
    """The open problems of these feeds. A retired feed has none, as no run of it will come to end them."""
    return ledger.open_problems([row.status.feed_id for row in feeds if row.status and not row.status.is_retired])


def _run_view(ledger: Ledger, visit: Visit, run: Row, others: list[Row], before: int) -> Response:
    """The page for one run of a feed.

    :param others: the earlier runs of the same task
    """
    rows = one_feed(ledger, run["feed_id"])
    row = next((each for each in rows if each.status and each.status.source == run["source"]), rows[0])
    loads = ledger.loads([run["dag_id"] or ""], feed_run_id=run["feed_run_id"], before=before)
    problems = _open_problems(ledger, rows)
    values = {"run": run, "others": others, "row": row, "problems": problems, "loads": loads, "before": before}
    # Most runs have one load, whose rejects are what the reader has come for.
    details = _load_details(ledger, visit, loads[0], None, 0) if len(loads) == 1 and not before else {"load": None}
    return render("run", visit.conn_id, **values, **details)


def _load_view(ledger: Ledger, visit: Visit, load: Row, cause: int | None, after: int) -> Response:
    return render("load", visit.conn_id, **_load_details(ledger, visit, load, cause, after))


def _load_details(ledger: Ledger, visit: Visit, load: Row, cause: int | None, after: int) -> Row:
    """The values that the template `load_details.html` needs.

    :param cause: show a page of this cause's rejects, in place of a few of each
    """
    causes = list(range(len(load["reject_causes"])))
    is_one_cause = cause in causes
    shown = [cause] if cause is not None and is_one_cause else causes[:_CAUSES_SHOWN]
    limit = PAGE_SIZE if is_one_cause else _EXAMPLES_SHOWN
    is_problem = load["outcome"] in ("refused", "failed") and load["feed_id"]
    return {
        "load": load,
        "fate": ledger.fate(load) if is_problem else None,
        "acceptances": ledger.acceptances(load) if load["outcome"] == "success" else [],
        "changes": sample_changes(ledger, load),
        "control_totals": ledger.control_totals(load),
        "has_history": bool(history_of(ledger, load["table_name"])),
        "may_repair": visit.may_repair,
        "causes": shown,
        "rejects": ledger.rejects(load, shown, after=after, limit=limit + 1),
        "limit": limit,
        "is_one_cause": is_one_cause,
    }
