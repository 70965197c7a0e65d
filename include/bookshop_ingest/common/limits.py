"""Sizes past which input is refused. docs/loading.md states them for users."""

MIB = 1024 * 1024

ROW_BYTES = 16 * MIB
COLUMNS = 16_384
PACKING_LAYERS = 3
# One gzip or zip cannot shrink a file by more than 1,032 times.
UNPACKING_RATIO = 1_100
ZIP_MEMBERS = 10_000
HEADER_ROWS = 100
ROWS_WITH_TOTALS = 250_000
PAGE_BYTES = 128 * MIB
JSON_DEPTH = 100
NUMBER_DIGITS = 1_000
WORKBOOK_BYTES = 256 * MIB
WORKBOOK_MEMORY = 160 * MIB
WORKBOOK_CELLS = 5_000_000
# The rows of a source's second part are numbered from here, and so on, which keeps them apart and in order.
ROWS_PER_PART = 2**40
