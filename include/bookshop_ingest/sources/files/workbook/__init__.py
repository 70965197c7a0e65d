"""Workbooks, read through calamine so that a cell gives what the same CSV would."""

from bookshop_ingest.sources.files.workbook.book import Workbook

__all__ = ["Workbook"]
