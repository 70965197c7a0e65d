"""One table, saved in each format."""

import csv
import io
import re
import tempfile
import zipfile
from datetime import date
from pathlib import Path

import msgspec
import odf.table
import odf.text
import openpyxl
import pyarrow as pa
import pyarrow.parquet
import xlwt
from odf.opendocument import OpenDocumentSpreadsheet
from pyxlsbwriter import XlsbWriter


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def as_xlsx(*sheets, edit=None):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for number, rows in enumerate(sheets, 1):
        sheet = workbook.create_sheet(f"Sheet{number}")
        for row in rows:
            sheet.append(list(row))
    if edit:
        edit(workbook)
    workbook.save(content := io.BytesIO())
    return content.getvalue()


def as_xlsx_without_addresses(*sheets, edit=None):
    """As some libraries write it: each cell follows the one before."""
    with zipfile.ZipFile(io.BytesIO(as_xlsx(*sheets, edit=edit))) as archive:
        return as_zip({name: re.sub(rb'<c r="\w+"', b"<c", archive.read(name)) for name in archive.namelist()})


def as_json_lines(rows):
    header, *rows = rows
    encode = msgspec.json.Encoder(decimal_format="number").encode
    return b"".join(encode(dict(zip(header, row, strict=True))) + b"\n" for row in rows)


def as_json(rows):
    return msgspec.json.format(b"[%b]" % b",".join(as_json_lines(rows).splitlines()))


def as_xls(rows, *, merged=(), zeros=()):
    """
    :param merged: areas, each as its first row, last row and column, from 0
    :param zeros: the columns to show with five digits
    """
    workbook = xlwt.Workbook()
    sheet = workbook.add_sheet("Sheet1", cell_overwrite_ok=True)
    for top, row in enumerate(rows):
        for column, cell in enumerate(row):
            picture = "yyyy-mm-dd hh:mm" if isinstance(cell, date) else "00000" if column in zeros else "General"
            if cell is not None:
                sheet.write(top, column, cell, xlwt.easyxf(num_format_str=picture))
    for top, bottom, column in merged:
        sheet.write_merge(top, bottom, column, column, rows[top][column])
    workbook.save(content := io.BytesIO())
    return content.getvalue()


def as_xlsb(rows):
    with tempfile.TemporaryDirectory() as folder:
        with XlsbWriter(f"{folder}/book.xlsb") as writer:
            writer.add_sheet("Sheet1")
            writer.write_sheet([[float(cell) if type(cell) is int else cell for cell in row] for row in rows])
        return Path(folder, "book.xlsb").read_bytes()


def as_ods(rows, *, merged=(), zeros=()):
    document, sheet = OpenDocumentSpreadsheet(), odf.table.Table(name="Sheet1")
    heights = {(top, column): bottom - top + 1 for top, bottom, column in merged}
    for top, row in enumerate(rows):
        sheet.addElement(line := odf.table.TableRow())
        for column, cell in enumerate(row):
            if isinstance(cell, bool):
                value = {"valuetype": "boolean", "booleanvalue": str(cell).lower()}
            elif isinstance(cell, date):
                value = {"valuetype": "date", "datevalue": cell.isoformat()}
            elif isinstance(cell, str | None):
                value = {"valuetype": "string"} if cell else {}
            else:
                value = {"valuetype": "float", "value": cell}
            line.addElement(element := odf.table.TableCell(**value, numberrowsspanned=heights.get((top, column), 1)))
            if value:
                element.addElement(odf.text.P(text=f"{cell:05}" if column in zeros and top else str(cell)))
    document.spreadsheet.addElement(sheet)
    document.write(content := io.BytesIO())
    return content.getvalue()


def as_parquet(rows):
    if not isinstance(rows, pa.Table):
        header, *values = rows
        rows = pa.table([list(column) for column in zip(*values, strict=True)], names=list(header))
    pyarrow.parquet.write_table(rows, content := io.BytesIO())
    return content.getvalue()


def as_zip(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()
