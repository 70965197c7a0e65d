"""The details of .xls, .xlsb and .ods sheets."""

from __future__ import annotations

import io
import posixpath
import re
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from lxml import etree

from bookshop_ingest.sources.files.workbook.details import Area, Place, SheetDetails, zero_padding_format

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
# The types of the records of an .xlsb, as [MS-XLSB] numbers them.
_ROW, _NUMBER_CELLS, _FORMAT, _STYLE, _SHEET, _CELL_STYLES_BEGIN = 0, (2, 5, 9), 44, 47, 156, 617


@dataclass
class _ListedDetails(SheetDetails):
    areas: list[Area] | None = None
    paddings: list[tuple[Place, str]] = field(default_factory=list)

    def merged(self) -> list[Area] | None:
        return self.areas

    def padded(self) -> Iterator[tuple[Place, str]]:
        return iter(self.paddings)


def xls_details(content: bytes) -> dict[str, SheetDetails]:
    """Find the zero-padded cells of each sheet of an .xls."""
    # xlrd is slow, so it is used only if some FORMAT record (type 0x041E) starts with two zeros.
    if not re.search(rb"(?s)\x1e\x04.{6}[\x00\x01](00|0\x000\x00)", content):
        return {}
    import xlrd

    book = xlrd.open_workbook(file_contents=content, formatting_info=True, logfile=io.StringIO(), ragged_rows=True)
    paddings = [zero_padding_format(book.format_map[style.format_key].format_str or "") for style in book.xf_list]
    return {
        sheet.name: _ListedDetails(
            paddings=[
                (Place(row + 1, column + 1), padding)
                for row in range(sheet.nrows)
                for column in range(sheet.row_len(row))
                if (padding := paddings[sheet.cell_xf_index(row, column)])
            ]
        )
        for sheet in book.sheets()
    }


def xlsb_details(archive: zipfile.ZipFile) -> dict[str, SheetDetails]:
    paddings = _xlsb_paddings(archive.read("xl/styles.bin")) if "xl/styles.bin" in archive.namelist() else {}
    if not paddings:
        return {}
    links = etree.fromstring(archive.read("xl/_rels/workbook.bin.rels"), etree.XMLParser(resolve_entities=False))
    targets = {link.get("Id"): posixpath.join("/xl", link.get("Target", "")).lstrip("/") for link in links}
    details: dict[str, SheetDetails] = {}
    for kind, record in _records(archive.read("xl/workbook.bin")):
        if kind == _SHEET:
            link, end = _string(record, 8)
            details[_string(record, end)[0]] = _xlsb_sheet(archive.read(targets[link]), paddings)
    return details


def _xlsb_paddings(styles: bytes) -> dict[int, str]:
    """The zero-padding format of each cell style that has one, by the style's number."""
    formats = {}
    used: list[str | None] | None = None
    for kind, record in _records(styles):
        if kind == _FORMAT:
            formats[int.from_bytes(record[:2], "little")] = zero_padding_format(_string(record, 2)[0])
        elif kind == _CELL_STYLES_BEGIN:
            used = []
        elif kind == _STYLE and used is not None:
            used.append(formats.get(int.from_bytes(record[2:4], "little")))
    return {style: padding for style, padding in enumerate(used or ()) if padding}


def _xlsb_sheet(content: bytes, paddings: dict[int, str]) -> _ListedDetails:
    padded, row = [], 0
    for kind, record in _records(content):
        if kind == _ROW:
            row = int.from_bytes(record[:4], "little") + 1
        elif kind in _NUMBER_CELLS and (padding := paddings.get(int.from_bytes(record[4:7], "little"))):
            padded.append((Place(row, int.from_bytes(record[:4], "little") + 1), padding))
    return _ListedDetails(paddings=padded)


def _records(content: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the type and the content of each record. Its type and size come first, in seven bits to a byte."""
    position = 0
    while position < len(content):
        numbers = []
        for _ in range(2):
            number = shift = 0
            while content[position] & 0x80:
                number, shift, position = number | (content[position] & 0x7F) << shift, shift + 7, position + 1
            numbers.append(number | content[position] << shift)
            position += 1
        kind, size = numbers
        yield kind, content[position : position + size]
        position += size


def _string(record: bytes, start: int) -> tuple[str, int]:
    """Read a string that starts with its length. Returns it and the position after it."""
    end = start + 4 + 2 * int.from_bytes(record[start : start + 4], "little")
    return record[start + 4 : end].decode("utf-16-le"), end


def ods_details(archive: zipfile.ZipFile) -> dict[str, SheetDetails]:
    """Find each sheet's merged areas and zero-padded cells. An .ods stores a cell's shown text beside its value."""
    areas, padded = defaultdict[str, list[Area]](list), defaultdict[str, list[tuple[Place, str]]](list)
    rows_read: Counter[str] = Counter()
    with archive.open("content.xml") as content:
        for _, row in etree.iterparse(content, tag=f"{_TABLE}table-row", resolve_entities=False):
            sheet = str(next(row.iterancestors(f"{_TABLE}table")).get(f"{_TABLE}name"))
            top, column = rows_read[sheet] + 1, 1
            rows_read[sheet] += int(row.get(f"{_TABLE}number-rows-repeated", 1))
            for cell in row:
                height, width = (int(cell.get(f"{_TABLE}number-{side}-spanned", 1)) for side in ("rows", "columns"))
                after = column + int(cell.get(f"{_TABLE}number-columns-repeated", 1))
                if height > 1:
                    areas[sheet] += [
                        (Place(top, n), Place(top + height - 1, n + width - 1)) for n in range(column, after)
                    ]
                shown = cell.findtext("{*}p", "") if cell.get(f"{_OFFICE}value-type") == "float" else ""
                if shown.startswith("0") and (padding := zero_padding_format(re.sub(r"\d", "0", shown))):
                    rows = range(top, rows_read[sheet] + 1)
                    padded[sheet] += [(Place(m, n), padding) for m in rows for n in range(column, after)]
                column = after
            row.clear()
            while row.getprevious() is not None:
                del row.getparent()[0]
    return {sheet: _ListedDetails(areas[sheet], sorted(padded[sheet])) for sheet in rows_read}
