"""The page's routes. Each needs Airflow's login."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from itertools import groupby
from tempfile import SpooledTemporaryFile
from typing import Annotated

from airflow.api_fastapi.core_api.security import get_user
from fastapi import APIRouter, Depends, FastAPI, Query, Request
from fastapi.responses import Response, StreamingResponse
from starlette.background import BackgroundTask

from bookshop import WAREHOUSE_CONN_ID
from bookshop_ingest.errors import Refusal
from bookshop_ingest.limits import MIB
from bookshop_ingest.postgres.catalogue import read_table
from bookshop_ingest.postgres.ledger.reject_report import rejects_csv
from bookshop_plugins.abandoned_exports import AbandonedExports
from bookshop_plugins.background import repeating
from bookshop_plugins.page.access import CurrentVisit, Notice
from bookshop_plugins.page.queries import PAGE_SIZE, Ledger, Row
from bookshop_plugins.page.rendering import render

Text = Annotated[str, Query(max_length=2_000, pattern=r"^[^\x00]*$")]
Id = Annotated[int, Query(ge=0, lt=2**63)]

_CAUSES_SHOWN = 20
_EXAMPLES_SHOWN = 5

router = APIRouter(dependencies=[Depends(get_user)])


@router.get("/")
def overview(visit: CurrentVisit) -> Response:
    with visit.ledger() as ledger:
        tables = [list(statuses) for _, statuses in groupby(ledger.statuses(), lambda row: row["table_name"])]
        return render(
            "overview", visit.conn_id, tables=tables, backlog=ledger.audit_backlog(), swept=ledger.last_sweep()
        )


@router.get("/table")
def table(
    visit: CurrentVisit, name: Text, outcome: Text = "", dag_id: Text = "", source: Text = "", before: Id = 0
) -> Response:
    with visit.ledger() as ledger:
        contract = None
        with suppress(Refusal):  # A table that is gone still has its loads.
            contract = read_table(ledger.connection, name, writable=False)
        name = contract.name if contract else name
        statuses = ledger.statuses(name)
        if not (contract or statuses):
            raise Notice(
                404, "No such table", f"The warehouse has no table {name} yet. A load with a .sql file creates its own."
            )
        dag_ids = [status["dag_id"] or "" for status in statuses]
        loads = ledger.loads(name, [dag_id] if dag_id else dag_ids, outcome=outcome, source=source, before=before)
    filters = {"name": name, "outcome": outcome, "dag_id": dag_id, "source": source}
    return render(
        "table", visit.conn_id, contract=contract, statuses=statuses, loads=loads, filters=filters, before=before
    )


@router.get("/load")
def load(visit: CurrentVisit, id: Id, cause: int | None = None, after: Id = 0) -> Response:
    with visit.ledger() as ledger:
        return _load_view(ledger, visit.conn_id, _visible_load(ledger, id), cause, after)


@router.get("/task")
def task(
    visit: CurrentVisit, dag_id: Text, run_id: Text, task_id: Text, map_index: Text = "", before: Id = 0
) -> Response:
    # For a task that is not mapped, the UI leaves its placeholder as it is.
    index = int(map_index) if map_index.isdecimal() and len(map_index) < 10 else -1
    with visit.ledger() as ledger:
        loads = ledger.task_loads(dag_id, run_id, task_id, index, before)
        if not loads:
            raise Notice(
                200,
                "No loads",
                "This task has loaded nothing: it is not a load, has not finished, or found nothing new.",
            )
        if len(loads) == 1 and not before:
            return _load_view(ledger, visit.conn_id, loads[0], None, 0)
    filters = {"dag_id": dag_id, "run_id": run_id, "task_id": task_id, "map_index": index}
    return render("task", visit.conn_id, loads=loads, filters=filters, before=before)


@router.get("/rejects.csv")
def download(visit: CurrentVisit, id: Id) -> Response:
    # Spooled, so that a slow browser holds no transaction open.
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


def _load_view(ledger: Ledger, conn_id: str, load: Row, cause: int | None, after: int) -> Response:
    causes = list(range(len(load["reject_causes"])))
    is_one = cause in causes
    shown = [cause] if cause is not None and is_one else causes[:_CAUSES_SHOWN]
    limit = PAGE_SIZE if is_one else _EXAMPLES_SHOWN
    rejects = ledger.rejects(load, shown, after=after, limit=limit + 1)
    return render("load", conn_id, load=load, causes=shown, rejects=rejects, limit=limit, is_one=is_one)


async def _notice(request: Request, notice: Notice) -> Response:
    conn_id = request.query_params.get("warehouse", WAREHOUSE_CONN_ID)
    return render("notice", conn_id, notice.status, title=notice.title, text=notice.text)


def create_app() -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with repeating(AbandonedExports().cancel, seconds=15, name="Cancelling abandoned exports"):
            yield

    # No /docs or /openapi.json, which no login would guard.
    app = FastAPI(lifespan=lifespan, openapi_url=None, exception_handlers={Notice: _notice})
    app.include_router(router)
    return app
