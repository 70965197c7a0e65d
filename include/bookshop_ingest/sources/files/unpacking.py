"""Taking a file out of its gzips, zips and PGP. Formats are told by content, since extensions are often wrong."""

from __future__ import annotations

import gzip
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property, partial
from itertools import islice
from typing import IO, cast

from bookshop_ingest.common import limits
from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.common.file_names import file_name
from bookshop_ingest.sources.files.pgp import Keyring, is_pgp
from bookshop_ingest.sources.files.shelf import Opener, Shelf, Shelved, blocks_of, digest_of_blocks

_GZIP, _ZIP = b"\x1f\x8b", (b"PK\x03\x04", b"PK\x05\x06")
_OFFICE_97 = b"\xd0\xcf\x11\xe0"
_XLS_STREAMS = [f"{name}\0".encode("utf-16-le") for name in ("Workbook", "Book")]
_ALWAYS_ALLOWED_BYTES = 1024 * limits.MIB
_START_BYTES = 512


class Kind(Enum):
    ZIP = auto()
    WORKBOOK = auto()
    OTHER = auto()


@dataclass(frozen=True)
class Member:
    """A file, or something that is packed in one.

    :param source: the name of the whole file
    :param path: the names of the zip members that lead here
    :param most_bytes: how large it may be once unpacked
    :param layers: how many gzips, zips and PGP messages it was packed in
    :param is_from_pgp: it came out of a PGP message, whose signature has been checked if the feed demands one
    """

    source: str
    open: Opener
    shelf: Shelf
    keyring: Keyring
    most_bytes: int
    path: tuple[str, ...] = ()
    layers: int = 0
    is_from_pgp: bool = False

    @property
    def where(self) -> str:
        return ", ".join([self.source, *self.path])

    @cached_property
    def start(self) -> bytes:
        with self.open() as stream:
            return stream.read(_START_BYTES)

    def blocks(self) -> Iterator[bytes]:
        size = 0
        for block in blocks_of(self.open()):
            if (size := size + len(block)) > self.most_bytes:
                raise Refusal(
                    f"{self.where} unpacks to over {limits.UNPACKING_RATIO:,} times its size; "
                    "ask for it packed only once"
                )
            yield block

    def digest(self) -> str:
        return self.open.digest() if isinstance(self.open, Shelved) else digest_of_blocks(self.blocks())

    @cached_property
    def open_seekable(self) -> Opener:
        """An opener whose streams seek quickly, as zips and Parquet need. Packed content is first copied to disk."""
        return self.open if isinstance(self.open, Shelved) else self.shelf.put(self.blocks())

    @cached_property
    def kind(self) -> Kind:
        if self.start.startswith(_OFFICE_97):
            content = b"".join(islice(blocks_of(self.open_seekable()), limits.WORKBOOK_BYTES // limits.MIB))
            return Kind.WORKBOOK if any(name in content for name in _XLS_STREAMS) else Kind.OTHER
        if not self.start.startswith(_ZIP):
            return Kind.OTHER
        names = set(self.archive.namelist())
        is_workbook = {"xl/workbook.xml", "xl/workbook.bin"} & names or {"mimetype", "content.xml"} <= names
        return Kind.WORKBOOK if is_workbook else Kind.ZIP

    @cached_property
    def archive(self) -> zipfile.ZipFile:
        return zipfile.ZipFile(self.open_seekable())

    @cached_property
    def unwrapped(self) -> Member:
        """The content inside any layers of gzip and PGP. A zip is left as it is, since it may hold several files."""
        if self.start.startswith(_GZIP):
            return self._inner(lambda: cast(IO[bytes], gzip.GzipFile(fileobj=self.open(), mode="rb"))).unwrapped
        if is_pgp(self.start):
            decrypt = partial(self.keyring.decrypt, self.where, self.open_seekable(), most_bytes=self.most_bytes)
            return replace(self._inner(self.shelf.put_written(decrypt)), is_from_pgp=True).unwrapped
        return self

    def refuse_if_unsigned(self) -> None:
        if self.keyring.demands_signature and not self.is_from_pgp:
            raise Refusal(f"{self.where} is not signed, though the PGP connection has a signer_key; ask the sender")

    def zipped(self) -> list[Member]:
        """A zip's files in the order of their names, without hidden files, macOS metadata and Office's lock files."""
        entries = [
            entry
            for entry in self.archive.infolist()
            if not entry.filename.startswith("__MACOSX/") and file_name(entry.filename)[:1] not in ("", ".")
            if not file_name(entry.filename).startswith("~$")
        ]
        if len(entries) > limits.ZIP_MEMBERS:
            raise Refusal(f"{self.where} holds more than the limit of {limits.ZIP_MEMBERS:,} files; ask for fewer")
        entries.sort(key=lambda entry: entry.filename)
        return [self._inner(partial(self._open_entry, entry), entry.filename) for entry in entries]

    def _open_entry(self, entry: zipfile.ZipInfo) -> IO[bytes]:
        try:
            return self.archive.open(entry)
        except RuntimeError as error:
            problem = f"{self.where} is encrypted or packed in a rare way; ask for a plain zip"
            raise Refusal(problem, str(error)) from None

    def _inner(self, opener: Opener, *name: str) -> Member:
        if self.layers >= limits.PACKING_LAYERS:
            raise Refusal(f"{self.source} is packed more than {limits.PACKING_LAYERS} times over; ask for it unpacked")
        return replace(self, open=opener, path=(*self.path, *name), layers=self.layers + 1)


def whole_file(source: str, opener: Opener, shelf: Shelf, keyring: Keyring | None = None) -> Member:
    """The outermost member: a file as it was delivered."""
    with opener() as stream:
        size = stream.seek(0, 2)
    return Member(
        source, opener, shelf, keyring or Keyring(None), max(size * limits.UNPACKING_RATIO, _ALWAYS_ALLOWED_BYTES)
    )
