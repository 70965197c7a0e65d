"""Shell patterns for files, sheets and members, in which `{name}` matches like `*` and supplies a value."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from urllib.parse import unquote

from bookshop_ingest.common.errors import Refusal, listed, shown
from bookshop_ingest.common.file_names import file_name

_PLACEHOLDER = re.compile(r"\{([^\W\d]\w*)\}")
_TOKEN = re.compile(rf"{_PLACEHOLDER.pattern}|\[!?\]?[^\]]*\]|.", re.DOTALL)
_MOST_READINGS = 1_000
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Pattern:
    """It matches in any letter case.

    :param option: the option that gave it, for messages
    """

    text: str
    option: str = "pattern"

    @cached_property
    def names(self) -> list[str]:
        return _PLACEHOLDER.findall(self.text)

    def matches(self, name: str) -> bool:
        return name.casefold() == self.text.casefold() or bool(self._regex.match(name))

    def matched_in(self, path: str) -> str | None:
        """What matches of a path: its last name or, failing that, the whole of it."""
        return next(filter(self.matches, (file_name(path), path)), None)

    def values(self, name: str, fits: Callable[[str, str], bool]) -> dict[str, str]:
        """What each placeholder stands for in a name that matches.

        :param fits: whether a placeholder's column could hold a value, which settles a name that splits several ways
        """
        if not self.names:
            return {}
        tokens = [token[0] for token in _TOKEN.finditer(self.text)]
        readings = list(dict.fromkeys(islice(_readings(tokens, name), _MOST_READINGS)))
        if len(readings) > 1:
            readings = [each for each in readings if all(value and fits(key, value) for key, value in each)] or readings
        if len(readings) > 1:
            raise Refusal(
                f"{self.option}={self.text!r} can split the name {shown(name, 200)} in several ways; "
                "spell out more of the name in the pattern",
                *(listed(f"{key}={value}" for key, value in each) for each in readings[:3]),
            )
        return dict(readings[0]) if readings else {}

    @cached_property
    def _regex(self) -> re.Pattern[str]:
        return _compile(self.text)


def _compile(text: str) -> re.Pattern[str]:
    return re.compile(fnmatch.translate(_PLACEHOLDER.sub("*", text)), re.IGNORECASE)


def _readings(tokens: list[str], name: str) -> Iterator[tuple[tuple[str, str], ...]]:
    """Each way in which a name, which is known to match, can be shared out among the placeholders."""
    if not any(map(_PLACEHOLDER.fullmatch, tokens)):
        yield ()
        return
    first, *rest = tokens
    placeholder = _PLACEHOLDER.fullmatch(first)
    if not placeholder and first != "*":
        yield from _readings(rest, name[1:])
        return
    remainder = _compile("".join(rest))
    for length in range(len(name) + 1):
        if remainder.match(name[length:]):
            own = ((placeholder[1], name[:length]),) if placeholder else ()
            yield from (own + later for later in _readings(rest, name[length:]))


def folder_values(path: str) -> dict[str, str]:
    """The values in folders such as `region=uk/`, as Hive and Spark write them."""
    folders = [folder.partition("=") for folder in path.split("/")[:-1]]
    return {unquote(key): "" if value == _HIVE_NULL else unquote(value) for key, sign, value in folders if key and sign}
