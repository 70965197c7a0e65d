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
_MOST_SPLITS = 1_000
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Pattern:
    """A shell pattern that matches in any letter case.

    :param option: the name of the option that it came from, for messages
    """

    text: str
    option: str = "pattern"

    @cached_property
    def names(self) -> list[str]:
        return _PLACEHOLDER.findall(self.text)

    def matches(self, name: str) -> bool:
        return name.casefold() == self.text.casefold() or bool(self._regex.match(name))

    def matched_in(self, path: str) -> str | None:
        """Return the path's file name if that matches, or else the whole path if that does, or else None."""
        return next(filter(self.matches, (file_name(path), path)), None)

    def values(self, name: str, fits: Callable[[str, str], bool]) -> dict[str, str]:
        """What each placeholder stands for in a name that matches.

        :param fits: whether a placeholder's column could hold a value, which settles a name that splits several ways
        """
        if not self.names:
            return {}
        tokens = [token[0] for token in _TOKEN.finditer(self.text)]
        splits = list(dict.fromkeys(islice(_splits(tokens, name), _MOST_SPLITS)))
        if len(splits) > 1:
            splits = [each for each in splits if all(value and fits(key, value) for key, value in each)] or splits
        if len(splits) > 1:
            raise Refusal(
                f"{self.option}={self.text!r} can split the name {shown(name, 200)} in several ways; "
                "spell out more of the name in the pattern",
                *(listed(f"{key}={value}" for key, value in each) for each in splits[:3]),
            )
        return dict(splits[0]) if splits else {}

    @cached_property
    def _regex(self) -> re.Pattern[str]:
        return _compile(self.text)


def _compile(text: str) -> re.Pattern[str]:
    return re.compile(fnmatch.translate(_PLACEHOLDER.sub("*", text)), re.IGNORECASE)


def _splits(tokens: list[str], name: str) -> Iterator[tuple[tuple[str, str], ...]]:
    """Yield each way to split a matching name among the placeholders, as pairs of placeholder and value."""
    if not any(map(_PLACEHOLDER.fullmatch, tokens)):
        yield ()
        return
    first, *rest = tokens
    placeholder = _PLACEHOLDER.fullmatch(first)
    if not placeholder and first != "*":
        yield from _splits(rest, name[1:])
        return
    remainder = _compile("".join(rest))
    for length in range(len(name) + 1):
        if remainder.match(name[length:]):
            own = ((placeholder[1], name[:length]),) if placeholder else ()
            yield from (own + later for later in _splits(rest, name[length:]))


def folder_values(path: str) -> dict[str, str]:
    """The values in folders such as `region=uk/`, as Hive and Spark write them."""
    folders = [folder.partition("=") for folder in path.split("/")[:-1]]
    return {unquote(key): "" if value == _HIVE_NULL else unquote(value) for key, sign, value in folders if key and sign}
