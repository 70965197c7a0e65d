"""Slack's markup as HTML: as much of it as Bookshop's messages use."""

from __future__ import annotations

import re
from html import escape, unescape

_EMOJI = {"red_circle": "🔴", "warning": "⚠️", "white_check_mark": "✅", "wrench": "🔧"}
_MARKUP = re.compile(
    r"""
      `(?P<code>[^`\n]+)`
    | <(?P<url>https?://[^|>\s]+)(?:\|(?P<label>[^>]*))?>
    | \*(?P<bold>[^*\n]+)\*
    | :(?P<emoji>\w+):
    | [^`<*:]+ | .
    """,
    re.VERBOSE | re.DOTALL,
)


def as_html(message: str) -> str:
    return "".join(map(_element, _MARKUP.finditer(message))).replace("\n", "<br>")


def _element(found: re.Match[str]) -> str:
    if found["code"]:
        return f"<code>{_text(found['code'])}</code>"
    if found["url"]:
        return f'<a href="{_text(found["url"])}">{_text(found["label"] or found["url"])}</a>'
    if found["bold"]:
        return f"<b>{_text(found['bold'])}</b>"
    return _EMOJI.get(found["emoji"]) or _text(found[0])


def _text(text: str) -> str:
    """Escape text for HTML exactly once, whether or not its sender escaped `&`, `<` and `>` for Slack."""
    return escape(unescape(text))
