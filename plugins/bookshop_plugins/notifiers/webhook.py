"""Posting to Slack, with retries."""

from __future__ import annotations

import time
from typing import Any

from airflow.providers.slack.hooks.slack_webhook import SlackWebhookHook
from slack_sdk.http_retry import ConnectionErrorRetryHandler, HttpResponse, RetryHandler, RetryState

# A DAG's callback is killed after 50 s by default, so all the waits together stay well below that.
_RETRIES = 3
_LONGEST_WAIT_SECONDS = 10


class _RetryWhenBusy(RetryHandler):
    """Retries a 429 and any 5xx. Slack's own handlers know only 500 and 503, and put no bound on a wait."""

    def _can_retry(self, *, response: HttpResponse | None = None, **_: Any) -> bool:
        return response is not None and (int(response.status_code) == 429 or int(response.status_code) >= 500)

    def prepare_for_next_attempt(self, *, state: RetryState, response: HttpResponse | None = None, **_: Any) -> None:
        headers = {name.lower(): values[0] for name, values in (response.headers if response else {}).items()}
        asked = headers.get("retry-after", "")
        time.sleep(min(int(asked) if asked.isdecimal() else 2**state.current_attempt, _LONGEST_WAIT_SECONDS))
        state.next_attempt_requested = True
        state.increment_current_attempt()


def post(conn_id: str, channel: str, text: str) -> None:
    retries = [_RetryWhenBusy(_RETRIES), ConnectionErrorRetryHandler()]
    SlackWebhookHook(slack_webhook_conn_id=conn_id, retry_handlers=retries).send(text=text, channel=channel)
