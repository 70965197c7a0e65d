"""Makes an error's text safe to send to Slack or the lineage service."""

from __future__ import annotations

from bookshop_ingest import mask_secrets
from bookshop_plugins import airflow_internals as internals

LONGEST = 500


def error_line(error: object) -> str:
    """The error's first line, with secrets masked, and cut to `LONGEST` characters."""
    # Secrets are masked before the line is cut, since half a secret would no longer be recognised.
    text = str(internals.redact(str(error)[:100_000])).replace("\0", "").encode(errors="replace").decode()
    line = next((line.strip() for line in text.splitlines() if line.strip()), "")
    if isinstance(error, BaseException) and not type(error).__name__.startswith("Airflow"):
        line = f"{type(error).__name__}: {line}".removesuffix(": ")
    line = mask_secrets(line[: 4 * LONGEST] or type(error).__name__)
    return line if len(line) <= LONGEST else line[: LONGEST - 1] + "…"
