"""Makes a repair from a task, and hands its preview to the page that asked for it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from bookshop.constants import CONFIRMS_CONF, PREVIEW_XCOM
from bookshop.task_context import current_context, ledger_task, push_xcom, triggering_user

if TYPE_CHECKING:
    from bookshop_ingest import Report


def run_repair(repair: Callable[..., Report], *, dry_run: bool) -> str:
    """Make a repair, and return its report. If the run confirms a preview, the repair must still be that one."""
    from bookshop_ingest import OutdatedPreview

    conf = getattr(current_context().get("dag_run"), "conf", None) or {}
    try:
        report = repair(is_dry_run=dry_run, task=ledger_task(), by=triggering_user(), confirms=conf.get(CONFIRMS_CONF))
    except OutdatedPreview as outdated:
        _offer(outdated.fresh)
        raise
    if dry_run:
        _offer(report)
    return str(report)


def _offer(preview: Report) -> None:
    push_xcom(current_context(), PREVIEW_XCOM, {"text": str(preview), "fingerprint": preview.fingerprint})
