"""Templates to HTML, in which all text is escaped and only our own style and script may run."""

from __future__ import annotations

import secrets
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

import jinja2
from fastapi.responses import HTMLResponse

from bookshop import WAREHOUSE_CONN_ID
from bookshop.constants import CONFIRMS_CONF, PREVIEW_XCOM
from bookshop_ingest import COUNTS
from bookshop_ingest.inspection import CHART_DAYS, KEPT_DAYS, MIRROR, MOST_COUNTED, UNDO_DAYS
from bookshop_plugins import urls
from bookshop_plugins.page.queries import LONGEST_ROW, LONGEST_VALUE, OUTCOME_FILTERS, PAGE_SIZE
from bookshop_plugins.page.red_tasks import RedTask
from bookshop_plugins.page.search import ROWS_READ_WHOLE
from bookshop_plugins.repairs import REFUSAL_XCOM, REPAIR_DAG_ID
from bookshop_plugins.task_records import announced_target


def _ago(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    for unit, length in (("day", 86_400), ("hour", 3_600), ("minute", 60)):
        if count := int(max(seconds, 0) // length):
            return f"1 {unit} ago" if count == 1 else f"{count} {unit}s ago"
    return "just now"


def _label(task: RedTask) -> str | None:
    """What a mapped instance works on. Airflow forgets that of one which was killed, but a load has announced it."""
    if task.label != str(task.map_index):
        return task.label
    return announced_target(task.dag_id, task.run_id, task.task_id, task.map_index).get("label") or task.label


def _rows_by_day(totals: Iterable[Mapping[str, int]]) -> list[tuple[str, int]]:
    """The rows written on each of the last days, oldest first."""
    written: Counter[str] = Counter()
    for by_day in totals:
        written.update(by_day)
    today = datetime.now(UTC).date()
    days = [(today - timedelta(days=age)).isoformat() for age in reversed(range(CHART_DAYS))]
    return [(day, written[day]) for day in days]


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("bookshop_plugins.page"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "ago": _ago,
    "chart": _rows_by_day,
    "label": _label,
    "number": "{:,}".format,
    "utc": lambda moment: f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC",
}
_templates.globals |= {
    "COUNTS": COUNTS,
    "CONFIRMS_CONF": CONFIRMS_CONF,
    "KEPT_DAYS": KEPT_DAYS,
    "LONGEST_ROW": LONGEST_ROW,
    "LONGEST_VALUE": LONGEST_VALUE,
    "MOST_COUNTED": MOST_COUNTED,
    "OUTCOMES": list(OUTCOME_FILTERS),
    "PAGE_SIZE": PAGE_SIZE,
    "PREVIEW_XCOM": PREVIEW_XCOM,
    "REFUSAL_XCOM": REFUSAL_XCOM,
    "ROWS_READ_WHOLE": ROWS_READ_WHOLE,
    "MIRROR": MIRROR,
    "UNDO_DAYS": UNDO_DAYS,
    "undo_horizon": lambda: datetime.now(UTC) - timedelta(days=UNDO_DAYS),
    "sign_in_url": urls.sign_in_path,
}


def render(template: str, warehouse: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    nonce, root = secrets.token_urlsafe(16), urls.airflow_path("")
    html = _templates.get_template(f"{template}.html").render(
        values,
        nonce=nonce,
        warehouse=warehouse,
        is_other_warehouse=warehouse != WAREHOUSE_CONN_ID,
        repair_api=f"{root}api/v2/dags/{REPAIR_DAG_ID}",
        view=lambda view, /, **query: root + urls.view_path(view, warehouse, **query),
        overview_of=lambda other: root + urls.view_path("", other),
        task_url=lambda *task: root + urls.task_path(*task),
        dag_url=lambda dag_id: root + urls.dag_path(dag_id),
    )
    ours = f"'nonce-{nonce}'"
    policy = f"default-src 'none'; style-src {ours}; script-src {ours}; "
    policy += "connect-src 'self'; form-action 'self'; frame-ancestors 'self'"
    return HTMLResponse(html, status, {"Content-Security-Policy": policy, "Cache-Control": "no-store"})
