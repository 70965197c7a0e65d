"""Catches what would go to Slack, to the lineage service and by mail."""

from __future__ import annotations

import json
from collections.abc import Callable
from email import message_from_bytes, policy
from email.message import Message
from typing import Any
from urllib.parse import parse_qsl

from aiosmtpd.smtp import Envelope

from bookshop_local.standin.web import Request, Response, json_response

LINEAGE_TOKEN = "stand-in-lineage-token"


class Catchers:
    """Keeps each message, event and mail that it receives.

    :attr slack_troubles: error replies with which Slack turns away the next messages, one each
    :attr lineage_status: decides the reply to an event, and may take its time
    """

    def __init__(self) -> None:
        self.slack: list[dict[str, Any]] = []
        self.slack_troubles: list[Response] = []
        self.mail: list[Message] = []
        self.lineage: list[dict[str, Any]] = []
        self.lineage_status: Callable[[dict[str, Any]], int] = lambda event: 202

    def respond_as_slack(self, request: Request) -> Response:
        if self.slack_troubles:
            return self.slack_troubles.pop(0)
        is_json = "json" in request.headers.get("Content-Type", "")
        message = json.loads(request.body) if is_json else dict(parse_qsl(request.body.decode()))
        self.slack.append({"path": request.path, **message})
        return json_response({"ok": True}) if "/api/" in request.path else Response(b"ok", content_type="text/plain")

    def respond_as_lineage(self, request: Request) -> Response:
        if request.headers.get("Authorization") != f"Bearer {LINEAGE_TOKEN}":
            return Response(status=401)
        event = json.loads(request.body)
        if (status := self.lineage_status(event)) < 300:
            self.lineage.append(event)
        return Response(status=status)

    async def handle_DATA(self, server: object, session: object, envelope: Envelope) -> str:  # noqa: N802
        self.mail.append(message_from_bytes(envelope.original_content or b"", policy=policy.default))
        return "250 OK"
