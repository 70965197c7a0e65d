"""The shop's console, which the "Bookshop console" button opens, and a view of what was caught."""

from __future__ import annotations

import json
from collections.abc import Iterable
from html import escape
from typing import Any

from bookshop_local.standin.api import ShopApi
from bookshop_local.standin.catchers import Catchers
from bookshop_local.standin.slack_markup import as_html
from bookshop_local.standin.web import Request, Response

_SHOWN = 20


def respond_as_console(request: Request, api: ShopApi, catchers: Catchers) -> Response:
    section, _, name = request.path.removeprefix("/console").strip("/").partition("/")
    try:
        if section == "exports":
            job = api.exports.jobs[name]
            return _page(f"Export {job.id}", _list(f"{job.endpoint}: {job.status}", [f"{len(job.content):,} bytes"]))
        if section == "endpoints":
            entries, total, _ = api.select(name, {})
            return _page(name, _list(f"The latest of {total:,} records", (e.json.decode() for e in entries[-_SHOWN:])))
    except LookupError:
        return _page("Not found", status=404)
    return _page(
        "Stand-in shop",
        _list("Exports", (f"{job.id}: {job.status}" for job in list(api.exports.jobs.values())[-_SHOWN:])),
        "<h2>Slack</h2>" + "".join(map(_slack_message, catchers.slack[-_SHOWN:])),
        _list("Mail", (f"{mail['To']}: {mail['Subject']}" for mail in catchers.mail[-_SHOWN:])),
        _list(f"Lineage: {len(catchers.lineage):,} events", map(json.dumps, catchers.lineage[-_SHOWN:])),
    )


def _slack_message(message: dict[str, Any]) -> str:
    # Slack ties an app's webhook to one channel, so the webhook decides where a message goes.
    heading = f"{message['path']}, asking for {message.get('channel')}"
    return f"<h3>{escape(heading)}</h3><p>{as_html(str(message.get('text')))}</p>"


def _list(heading: str, lines: Iterable[str]) -> str:
    return f"<h2>{escape(heading)}</h2>" + "".join(f"<pre>{escape(line)}</pre>" for line in lines)


def _page(title: str, *sections: str, status: int = 200) -> Response:
    style = "body{font-family:system-ui;margin:2em} pre{white-space:pre-wrap} code{background:#eee;padding:0 .2em}"
    html = f"<!doctype html><title>{escape(title)}</title><style>{style}</style><h1>{escape(title)}</h1>"
    return Response((html + "".join(sections)).encode(), status, content_type="text/html; charset=utf-8")
