"""Secrets that show by their place in a text, for where Airflow's masker cannot know them."""

from __future__ import annotations

import re

_SECRET = re.compile(
    r"""
      (?P<login>://[^\s/:@]*:) [^\s/]* (?=@)
    | (?P<scheme>\b(?:Bearer|Basic|Token)\ ) (?=[\w.~+/=-]*[\d_=-]|[\w]{16}) [\w.~+/=-]{12,}
    | (?P<label>
          [?&](?:\w*key|sig|auth|code)=
        | (?:password|passwd|pwd|secret|token|signature|api[_-]?key)["']?\s?[=:]\s?
      ) (?:"[^"]*"|'[^']*'|[^\s&"']+)
    """,
    re.IGNORECASE | re.VERBOSE,
)
_QUERY_VALUE = re.compile(r"""([?&][^\s?&=]+=)([^\s&]*[^\s&"'])""")
# A key may go under any name, so a value is shown only if it cannot be one.
_HARMLESS = re.compile(r"\d{1,4}|true|false|\{since\}|\{until\}|\*\*\*", re.IGNORECASE)


def is_harmless(value: str) -> bool:
    return bool(_HARMLESS.fullmatch(value))


def mask_labelled_secrets(text: str) -> str:
    return _SECRET.sub(r"\g<login>\g<scheme>\g<label>***", text)


def mask_secrets(text: str) -> str:
    """Mask the values in any URL's query, and whatever else is labelled as a secret."""
    masked = _QUERY_VALUE.sub(lambda pair: pair[0] if is_harmless(pair[2]) else f"{pair[1]}***", text)
    return mask_labelled_secrets(masked)
