"""The page as an app: its routes, its error pages, and the work that runs beside it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import Response
from starlette.exceptions import HTTPException

from bookshop import WAREHOUSE_CONN_ID
from bookshop_plugins import retired_feeds
from bookshop_plugins.abandoned_exports import AbandonedExports
from bookshop_plugins.background import repeating
from bookshop_plugins.page.access import Notice
from bookshop_plugins.page.rendering import render
from bookshop_plugins.page.views import router


def _warehouse(request: Request) -> str:
    return request.query_params.get("warehouse", WAREHOUSE_CONN_ID)


async def _show_notice(request: Request, notice: Notice) -> Response:
    return render("notice", _warehouse(request), notice.status, title=notice.title, text=notice.text)


async def _show_http_error(request: Request, error: HTTPException) -> Response:
    """Offer to sign in after a 401 (no login, or an expired one) or a 403 (a revoked one). Else show the error."""
    if error.status_code not in (401, 403):
        return await _show_notice(request, Notice(error.status_code, "No such page", error.detail))
    address = request.url.path + (f"?{request.url.query}" if request.url.query else "")
    return render("signed_out", _warehouse(request), error.status_code, address=address)


async def _show_bad_address(request: Request, error: RequestValidationError) -> Response:
    faults = "; ".join(f"{fault['loc'][-1]}: {fault['msg']}" for fault in error.errors())
    return await _show_notice(request, Notice(422, "This address is not right", faults))


def create_app() -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with (
            repeating(AbandonedExports().cancel, seconds=15, name="Cancelling abandoned exports"),
            repeating(retired_feeds.update_default_ledger, seconds=15, name="Noting retired feeds"),
        ):
            yield

    # /docs and /openapi.json are switched off, since no login would guard them.
    app = FastAPI(
        lifespan=lifespan,
        openapi_url=None,
        exception_handlers={
            Notice: _show_notice,
            HTTPException: _show_http_error,
            RequestValidationError: _show_bad_address,
        },
    )
    app.include_router(router)
    return app
