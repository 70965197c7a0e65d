"""A look at a workbook's XML before it is unpacked, for what the reader would not tell us.

The reader allocates rows times columns, however empty, and gives a formula that was never
calculated as an empty cell.
"""

from __future__ import annotations

import re
import zipfile
from collections.abc import Iterator
from posixpath import basename
from xml.etree import ElementTree

from bookshop_ingest import limits
from bookshop_ingest.errors import Refusal, row_too_long

# Only cells with content count: a formatted empty cell closes itself, and is never allocated.
_CELL = re.compile(rb"""\sr=["']([A-Z]{1,3})(\d+)["'][^<>]*(?<!/)><(?!/)""")
_UNCALCULATED = re.compile(
    rb"<(?:\w+:)?c( [^<>]*)><(?:\w+:)?f(?: [^<>]*/>|\b[^<>]*>[^<]*</(?:\w+:)?f>)"
    rb"(<(?:\w+:)?v ?/>|<(?:\w+:)?v>(0?)</(?:\w+:)?v>)?</(?:\w+:)?c>"
)
_FORMULA = re.compile(rb"[<:]f[ >]")


def scan_workbook(archive: zipfile.ZipFile, source: str) -> dict[str, str]:
    """Refuse a workbook past the limits, and name each sheet's first uncalculated formula."""
    if sum(member.file_size for member in archive.infolist()) > limits.WORKBOOK_BYTES:
        raise Refusal(
            f"{source} unpacks to more than the limit of {limits.WORKBOOK_BYTES // limits.MIB} MiB "
            "for a workbook; ask for CSV, which has no limit"
        )
    # Libraries that cannot calculate save 0 for each formula, and ask Excel to calculate on opening.
    zero_is_blank = bool(re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml")))
    uncalculated, cells = {}, 0
    for sheet, member in _sheets(archive, source):
        rows = columns = 0
        for xml in _whole_rows(archive, member, source):
            if found := _CELL.findall(xml):
                letters, numbers = zip(*found, strict=True)
                rows = max(rows, *map(int, set(numbers)))
                columns = max(columns, *map(_column_number, set(letters)))
            if cells + rows * columns > limits.WORKBOOK_CELLS:
                raise Refusal(
                    f"{source} spans {rows:,} rows by {columns:,} columns, past the limit of "
                    f"{limits.WORKBOOK_CELLS:,} cells; clear stray cells far from the data, or ask for CSV"
                )
            if sheet not in uncalculated and _FORMULA.search(xml) and (cell := _first_uncalculated(xml, zero_is_blank)):
                uncalculated[sheet] = cell
        cells += rows * columns
    return uncalculated


def _sheets(archive: zipfile.ZipFile, source: str) -> Iterator[tuple[str, str]]:
    try:
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    except (KeyError, ElementTree.ParseError):
        raise Refusal(f"{source} is a damaged workbook; ask for the file again") from None
    targets = {link.get("Id"): basename(link.get("Target", "")) for link in links}
    members = {basename(name): name for name in archive.namelist() if "/worksheets/" in name}
    for sheet in workbook.iterfind(".//{*}sheet"):
        link = next((value for key, value in sheet.items() if key.endswith("}id")), None)
        if member := members.get(targets.get(link, "")):
            yield sheet.get("name", ""), member


def _whole_rows(archive: zipfile.ZipFile, member: str, source: str) -> Iterator[bytes]:
    pending = b""
    with archive.open(member) as xml:
        while block := xml.read(limits.MIB):
            whole, _, pending = (pending + block).rpartition(b"row>")
            if len(pending) > limits.ROW_BYTES:
                raise row_too_long(source)
            yield whole


def _first_uncalculated(xml: bytes, zero_is_blank: bool) -> str | None:
    for attributes, value, zero in (match.groups() for match in _UNCALCULATED.finditer(xml)):
        # A formula whose result is empty text is saved as a string with an empty value.
        if zero_is_blank if zero else not (value and b't="str"' in attributes):
            reference = re.search(rb'r="(\w+)"', attributes)
            return reference[1].decode() if reference else "a cell"
    return None


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))
