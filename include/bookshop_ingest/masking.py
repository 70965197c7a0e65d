"""Secrets that show by their place in a text, for where Airflow's masker cannot know them."""

from __future__ import annotations

import re

_SECRET = re.compile(
    r"""
      (?P<login>://[^\s/:@]*:) [^\s/]* (?=@)
    | (?P<scheme>\b(?:Bearer|Basic|Token)\ ) (?=[\w.~+/=-]*[\d_=-]|[\w]{16}) [\w.~+/=-]{12,}
    | (?P<label>
          [?&](?:\w*key|sig|auth|code)=
        | (?:password|passwd|secret|token|signature|api[_-]?key)["']?\s?[=:]\s?
      ) (?:"[^"]*"|'[^']*'|[^\s&"']+)
    """,
    re.IGNORECASE | re.VERBOSE,
)


def mask_secrets(text: str) -> str:
    return _SECRET.sub(r"\g<login>\g<scheme>\g<label>***", text)
