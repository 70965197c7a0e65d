"""An error as it may leave Airflow: one line, masked and bounded."""

from __future__ import annotations

import re

from airflow.sdk._shared.secrets_masker import redact

LONGEST = 500

# What Airflow's masker cannot know: secrets that never came from a connection or a variable.
_CREDENTIALS = re.compile(
    r"(?P<label>://[^\s/:@]*:(?=[^\s/]*@)"
    r"|\b(?:Bearer|Basic) (?=[\w.~+/=-]{12})"
    r"|(?:password|passwd|secret|token|signature|api[_-]?key)[\"']?\s?[=:]\s?[\"']?)"
    r"[^\s&\"'@]+",
    re.IGNORECASE,
)


def error_line(error: object) -> str:
    # Masked before it is cut, or half a secret would be left.
    text = str(redact(str(error)[:100_000])).replace("\0", "").encode(errors="replace").decode()
    line = next((line.strip() for line in text.splitlines() if line.strip()), "")
    if isinstance(error, BaseException) and not type(error).__name__.startswith("Airflow"):
        line = f"{type(error).__name__}: {line}".removesuffix(": ")
    line = _CREDENTIALS.sub(r"\g<label>***", line[: 4 * LONGEST] or type(error).__name__)
    return line if len(line) <= LONGEST else line[: LONGEST - 1] + "…"
