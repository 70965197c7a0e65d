"""Sizes past which input is refused. docs/loading.md states them for users."""

MIB = 1024 * 1024

ROW_BYTES = 16 * MIB
COLUMNS = 16_384
HEADER_ROWS = 100
PAGE_BYTES = 128 * MIB
JSON_DEPTH = 100
NUMBER_DIGITS = 1_000
WORKBOOK_BYTES = 256 * MIB
WORKBOOK_CELLS = 5_000_000
