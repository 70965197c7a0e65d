"""How a delivery is known by its content, whatever it is called and however it is packed."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Part:
    """One table's worth of rows.

    :param name: its sheet or member, or "" if it is the whole file
    :param digest: of its unpacked content, and of the values that its name supplies
    :param bare_digest: of its content alone
    :param label: those of its name's values that fill no column, and still tell its rows from another part's
    """

    name: str
    digest: str
    bare_digest: str = field(default="", compare=False)
    label: str = field(default="", compare=False)


@dataclass(frozen=True)
class Content:
    """The parts of a delivery that a feed reads.

    :param packed_digest: of the file as it is stored, which is all that Bookshop 1 recorded
    """

    parts: Sequence[Part]
    packed_digest: str = ""

    @property
    def digest(self) -> str:
        return _as_one([part.digest for part in self.parts])

    @property
    def bare_digest(self) -> str:
        return _as_one([part.bare_digest for part in self.parts])


def _as_one(digests: Sequence[str]) -> str:
    return digests[0] if len(digests) == 1 else digest_of(sorted(digests))


def digest_of(texts: Iterable[str]) -> str:
    return hashlib.sha256(repr(list(texts)).encode()).hexdigest()
