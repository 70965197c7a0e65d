"""Opening a workbook, and finding its sheets."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial

import msgspec
from python_calamine import CalamineError, CalamineWorkbook, PasswordError, SheetTypeEnum, SheetVisibleEnum

from bookshop_ingest.cells.batches import Batch, ReadContext
from bookshop_ingest.common import limits
from bookshop_ingest.common.errors import NoTable, Refusal, listed
from bookshop_ingest.common.options import Options
from bookshop_ingest.sources.files.patterns import Pattern
from bookshop_ingest.sources.files.rows import data_rows
from bookshop_ingest.sources.files.shelf import digest_of_blocks
from bookshop_ingest.sources.files.unpacking import Member
from bookshop_ingest.sources.files.workbook.details import SheetDetails, damaged_workbook
from bookshop_ingest.sources.files.workbook.sheet import Sheet
from bookshop_ingest.sources.files.workbook.trial import refuse_if_too_large
from bookshop_ingest.sources.files.workbook.xlsx import xlsx_details


class Workbook:
    """An open workbook. Opening one that is past the limits on size raises a refusal."""

    def __init__(self, member: Member) -> None:
        self._source = member.where
        self._sheets: dict[str, Sheet] = {}
        self._details = _inspect(member)
        with self._errors():
            self._workbook = CalamineWorkbook.from_filelike(member.open_seekable())

    def sheet_names(self, pattern: Pattern | None) -> list[str]:
        """The names of the visible, non-empty sheets that match. A hidden sheet must be named in full."""
        sheets = [sheet for sheet in self._workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        named = [sheet.name for sheet in sheets if pattern and sheet.name.casefold() == pattern.text.casefold()]
        visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
        matching = named or [name for name in visible if not pattern or pattern.matches(name)]
        if not matching:
            sought = f"sheet {pattern.text!r}" if pattern else "visible sheet"
            raise NoTable(
                f"{self._source} has no {sought}; name one with sheet=",
                f"Its sheets: {listed(sheet.name for sheet in sheets)}",
            )
        return [name for name in matching if not self.sheet(name).is_empty] or matching[:1]

    def sheet(self, name: str) -> Sheet:
        if name not in self._sheets:
            details = self._details.get(name, SheetDetails())
            source = f"{self._source}, sheet {name}" if len(self._workbook.sheet_names) > 1 else self._source
            with self._errors():
                cells = self._workbook.get_sheet_by_name(name, load_merged_cells=details.merged() is None)
            self._sheets[name] = Sheet(cells, details, source)
        return self._sheets[name]

    def read(self, name: str, context: ReadContext, options: Options) -> Iterator[Batch]:
        sheet = self.sheet(name)
        with self._errors():
            yield from data_rows(partial(sheet.read, options=options), context, options, sheet.source)

    def digest(self, name: str) -> str:
        """A hash of a sheet's values. The file's bytes would not do, since they change each time it is saved."""
        with self._errors():
            return digest_of_blocks(map(msgspec.json.Encoder(enc_hook=str).encode, self.sheet(name).rows()))

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except PasswordError:
            raise Refusal(f"{self._source} is a password-protected workbook; ask for it without one") from None
        except (CalamineError, OverflowError) as error:
            raise damaged_workbook(self._source, str(error)) from None


def _inspect(member: Member) -> Mapping[str, SheetDetails]:
    """Refuse a workbook that is past the limits, and otherwise return each sheet's details by its name."""
    is_zip = member.start.startswith(b"PK")
    size = sum(entry.file_size for entry in member.archive.infolist()) if is_zip else member.open_seekable().seek(0, 2)
    if size > limits.WORKBOOK_BYTES:
        raise Refusal(
            f"{member.where} unpacks to more than the limit of {limits.WORKBOOK_BYTES // limits.MIB} MiB "
            "for a workbook; ask for CSV, which has no limit"
        )
    names = member.archive.namelist() if is_zip else []
    if "xl/workbook.xml" in names:
        details, cells, longest_string = xlsx_details(member.archive, member.where)
        if cells * longest_string > limits.WORKBOOK_MEMORY:
            refuse_if_too_large(member.open_seekable().read(), member.where, cells=cells)
        return details
    # This is imported here, so that reading an xlsx does not wait for lxml.
    from bookshop_ingest.sources.files.workbook import other_formats

    content = member.open_seekable().read()
    refuse_if_too_large(content, member.where)
    if not is_zip:
        return other_formats.xls_details(content)
    return (other_formats.xlsb_details if "xl/workbook.bin" in names else other_formats.ods_details)(member.archive)
