"""Scanning an xlsx's XML before calamine opens it, for its size and for the details that calamine does not report."""

from __future__ import annotations

import posixpath
import re
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from xml.etree import ElementTree

from bookshop_ingest.common import limits
from bookshop_ingest.common.errors import Refusal, row_too_long
from bookshop_ingest.sources.files.workbook.details import (
    Area,
    Place,
    SheetDetails,
    damaged_workbook,
    zero_padding_format,
)

# Only cells with content count: a formatted empty cell closes itself, and is never allocated.
_CELL = re.compile(rb"""\sr=["']([A-Z]{1,3})(\d+)["'][^<>]*(?<!/)><(?!/)""")
_UNCALCULATED = re.compile(
    rb"<(?:\w+:)?c((?: [^<>]*)?)><(?:\w+:)?f(?: [^<>]*/>|\b[^<>]*>[^<]*</(?:\w+:)?f>)"
    rb"(<(?:\w+:)?v ?/>|<(?:\w+:)?v>(0?)</(?:\w+:)?v>)?</(?:\w+:)?c>"
)
# Tags are sought with two patterns, with and without a namespace prefix, since a single pattern that starts with
# alternatives is far slower.
_FORMULA = [re.compile(start + rb"f[ >]") for start in (b"<", b":")]
# A cell may leave out its address, and then follows the one before.
_UNADDRESSED = [re.compile(start + rb"c(?! r=)(?=[\s>])(?![^<>]*\sr=)") for start in (b"<", b":")]
_NEGATIVE = re.compile(
    rb"<[^<>]*>(?:<(?:\w+:)?f\b[^<>]*>(?:[^<]*</(?:\w+:)?f>)?)?<(?:\w+:)?v>(-\d+(?:\.\d*)?(?:[eE][-+]?\d+)?)<"
)
_STYLE = re.compile(rb"""<[^<>]*?\ss=["'](\d+)""")
_TAG = re.compile(rb"""<(?:\w+:)?(row|c)(?=[\s/>])(?:[^<>]*?\sr=["']([A-Z]{0,3})(\d{1,18})["'])?[^<>]*>""")


@dataclass
class SheetXml(SheetDetails):
    """The details of one xlsx sheet.

    `survey` quickly notes which kinds of special cell it has. The slow search for their places runs only for those
    kinds.

    :param member: the path of the sheet's XML in the archive
    :param paddings: the zero-padding format of each cell style that has one, by the style's number
    """

    archive: zipfile.ZipFile
    member: str
    source: str
    zero_means_uncalculated: bool
    paddings: Mapping[bytes, str]
    has_merges: bool = False
    has_uncalculated: bool = False
    has_negatives: bool = False

    def survey(self, cells_allowed: int) -> int:
        """Scan the sheet and set the `has_` flags. Returns how many cells calamine will allocate for it."""
        corner, is_addressed = Place(0, 0), True
        for xml in self._whole_rows():
            if found := _CELL.findall(xml):
                letters, numbers = zip(*found, strict=True)
                furthest = Place(max(map(int, set(numbers))), max(map(_column_number, set(letters))))
                corner = self._extended_corner(corner, furthest, cells_allowed)
            is_addressed = is_addressed and not any(pattern.search(xml) for pattern in _UNADDRESSED)
            self.has_negatives |= b"v>-" in xml
            self.has_merges |= b"mergeCell" in xml
            if not self.has_uncalculated and any(pattern.search(xml) for pattern in _FORMULA):
                self.has_uncalculated = any(map(self._is_uncalculated, _UNCALCULATED.finditer(xml)))
        for place, _, _ in () if is_addressed else self._cells():
            corner = self._extended_corner(corner, place, cells_allowed)
        return corner.row * corner.column

    def merged(self) -> list[Area] | None:
        """An empty list if the survey saw no merged cells, which saves calamine a second pass over the sheet."""
        return None if self.has_merges else []

    def padded(self) -> Iterator[tuple[Place, str]]:
        for place, xml, start in self._cells() if self.paddings else ():
            if (style := _STYLE.match(xml, start)) and style[1] in self.paddings:
                yield place, self.paddings[style[1]]

    def uncalculated(self) -> Iterator[Place]:
        for place, xml, start in self._cells() if self.has_uncalculated else ():
            if (formula := _UNCALCULATED.match(xml, start)) and self._is_uncalculated(formula):
                yield place

    def negatives(self) -> Iterator[tuple[Place, float]]:
        for place, xml, start in self._cells() if self.has_negatives else ():
            if number := _NEGATIVE.match(xml, start):
                yield place, float(number[1])

    def _extended_corner(self, corner: Place, place: Place, cells_allowed: int) -> Place:
        """Move the sheet's bottom right corner out to include a cell, and refuse a sheet that grows too large."""
        rows, columns = max(corner.row, place.row), max(corner.column, place.column)
        if rows * columns > cells_allowed:
            raise Refusal(
                f"{self.source} spans {rows:,} rows by {columns:,} columns, past the limit of "
                f"{limits.WORKBOOK_CELLS:,} cells; clear stray cells far from the data, or ask for CSV"
            )
        return Place(rows, columns)

    def _is_uncalculated(self, formula: re.Match[bytes]) -> bool:
        attributes, value, zero = formula.groups()
        # A formula whose result is empty text is saved as a string with an empty value.
        return self.zero_means_uncalculated if zero else not (value and b't="str"' in attributes)

    def _cells(self) -> Iterator[tuple[Place, bytes, int]]:
        """Yield each cell that has content: its place, the block of XML that holds it, and its offset in that block."""
        row = column = 0
        for xml in self._whole_rows():
            for tag in _TAG.finditer(xml):
                name, letters, number = tag.groups()
                if name == b"row":
                    row, column = int(number or row + 1), 0
                    continue
                row, column = int(number or row), _column_number(letters) if letters else column + 1
                if not tag[0].endswith(b"/>") and not xml.startswith(b"</", tag.end()):
                    yield Place(row, column), xml, tag.start()

    def _whole_rows(self) -> Iterator[bytes]:
        return _xml_blocks(self.archive, self.member, b"row>", self.source)


def xlsx_details(archive: zipfile.ZipFile, source: str) -> tuple[dict[str, SheetXml], int, int]:
    """Each sheet by its name, how many cells they span, and the size of the longest shared string."""
    # Libraries that cannot calculate save 0 for each formula, and ask Excel to calculate on opening.
    zero_means_uncalculated = bool(re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml")))
    paddings = _paddings(archive)
    sheets = {
        name: SheetXml(archive, member, source, zero_means_uncalculated, paddings)
        for name, member in _sheets(archive, source)
    }
    cells = 0
    for sheet in sheets.values():
        cells += sheet.survey(limits.WORKBOOK_CELLS - cells)
    strings = [name for name in archive.namelist() if name.lower() == "xl/sharedstrings.xml"]
    runs = (xml for name in strings for xml in _xml_blocks(archive, name, b"si>", source))
    return sheets, cells, max((len(string) for xml in runs for string in xml.split(b"si>")), default=0)


def _paddings(archive: zipfile.ZipFile) -> dict[bytes, str]:
    """The zero-padding format of each cell style that has one, by the style's number."""
    if "xl/styles.xml" not in archive.namelist():
        return {}
    styles = ElementTree.fromstring(archive.read("xl/styles.xml"))
    formats = {each.get("numFmtId"): each.get("formatCode", "") for each in styles.iterfind("{*}numFmts/{*}numFmt")}
    used = [zero_padding_format(formats.get(each.get("numFmtId"), "")) for each in styles.iterfind("{*}cellXfs/{*}xf")]
    return {b"%d" % style: padding for style, padding in enumerate(used) if padding}


def _xml_blocks(archive: zipfile.ZipFile, member: str, end_tag: bytes, source: str) -> Iterator[bytes]:
    """Yield a member's XML in blocks that end with `end_tag`, and then whatever follows the last such tag."""
    pending = b""
    with archive.open(member) as xml:
        while block := xml.read(limits.MIB):
            whole, end, pending = (pending + block).rpartition(end_tag)
            if len(pending) > limits.ROW_BYTES:
                raise row_too_long(source)
            yield whole + end
    yield pending


def _sheets(archive: zipfile.ZipFile, source: str) -> Iterator[tuple[str, str]]:
    """Yield each sheet's name, and the path of its XML in the archive."""
    try:
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    except (KeyError, ElementTree.ParseError):
        raise damaged_workbook(source) from None
    targets = {link.get("Id"): link.get("Target", "") for link in links}
    members = {name.lower(): name for name in archive.namelist()}
    for sheet in workbook.iterfind(".//{*}sheet"):
        link = next((value for key, value in sheet.items() if key.endswith("}id")), None)
        path = posixpath.normpath(posixpath.join("/xl", targets.get(link, ""))).lstrip("/").lower()
        if member := members.get(path) or members.get(path.removeprefix("xl/")):
            yield sheet.get("name", ""), member


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))
