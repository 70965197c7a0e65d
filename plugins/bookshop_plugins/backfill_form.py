"""Refuses a backfill's bad range while its form is still open. Airflow checks each param alone, never two together."""

from __future__ import annotations

from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from bookshop_ingest import Refusal
from bookshop_plugins.backfill import BACKFILL_DAG_ID, checked_days

_TRIGGER_PATH = f"/api/v2/dags/{BACKFILL_DAG_ID}/dagRuns"


class BackfillFormCheck(BaseHTTPMiddleware):
    """Answers 400 to a request that triggers the backfill with a bad range.

    This runs before Airflow's login check, so it looks at the request and at nothing else.
    """

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_trigger = scope.get("method") == "POST" and scope["path"].endswith(_TRIGGER_PATH)
        await (super().__call__ if is_trigger else self.app)(scope, receive, send)

    async def dispatch(self, request: Request, call_next: RequestResponseEndpoint) -> Response:
        try:
            checked_days((await request.json())["conf"])
        except Refusal as refusal:
            return JSONResponse({"detail": refusal.headline}, status_code=400)
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            pass  # The request does not hold two dates, which Airflow's own validation will report.
        return await call_next(request)
