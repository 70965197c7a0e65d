"""What the history of files needs to know of a delivery, without knowing how it is stored or read."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime


@dataclass(frozen=True)
class Part:
    """One table's worth of rows.

    :param name: its sheet or member, or "" if it is the whole file
    :param digest: of its unpacked content, and of the values that its name supplies
    :param bare_digest: of its content alone
    """

    name: str
    digest: str
    bare_digest: str = field(default="", compare=False)


@dataclass(frozen=True)
class Content:
    """The parts of a delivery that a feed reads.

    :param packed_digest: hashes the file as it is stored, which is all that version 1 recorded
    :param has_other_sheets: whether a sheet that was not chosen fits the table too
    """

    parts: Sequence[Part]
    packed_digest: Callable[[], str]
    has_other_sheets: Callable[[], bool]

    @property
    def digest(self) -> str:
        return _as_one([part.digest for part in self.parts])

    @property
    def bare_digest(self) -> str:
        return _as_one([part.bare_digest for part in self.parts])


def _as_one(digests: Sequence[str]) -> str:
    return digests[0] if len(digests) == 1 else digest_of(sorted(digests))


@dataclass(frozen=True)
class Offer:
    """A file as its store lists it, or a snapshot's folder, whose name ends in a slash.

    :param etag: changes whenever the stored bytes do
    :param content: fetches and unpacks it, the first time that it is called
    """

    name: str
    etag: str
    modified: datetime
    size: int
    content: Callable[[], Content]


def digest_of(texts: Iterable[str]) -> str:
    return hashlib.sha256(repr(list(texts)).encode()).hexdigest()
