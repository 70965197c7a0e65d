"""One table, saved in each format."""

import csv
import io
import re
import zipfile

import msgspec
import openpyxl
import pyarrow as pa
import pyarrow.parquet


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
