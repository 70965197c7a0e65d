"""Text, enums, booleans and UUIDs."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from bookshop_ingest.cells.batches import Cells, Rows, mask, matches, present
from bookshop_ingest.cells.paths import BOOLEANS
from bookshop_ingest.contract.values.converted import ROUNDED_BY_EXCEL, Converted


def to_text(cells: Cells, rows: Rows, *, length: int | None = None) -> Converted:
    converted = Converted(cells.text)
    if cells.literal is not None:
        nested = cells.literal & mask(pc.match_substring_regex(cells.text, r"^[\[{]"))
        converted = converted.rejecting(nested, "is an object or a list; use jsonb, or lift a field out with columns=")
        is_error = cells.literal & mask(pc.starts_with(cells.text, "#"))
        converted = converted.rejecting(is_error, "is a formula's error")
        converted = converted.rejecting(cells.literal & matches(cells.text, r"-?[\d.]+e\+\d+"), ROUNDED_BY_EXCEL)
    if length is not None:
        too_long = mask(pc.greater(pc.utf8_length(cells.text), length))
        converted = converted.rejecting(too_long, f"is longer than {length} characters")
    return converted


def to_enum(cells: Cells, rows: Rows, *, labels: Sequence[str]) -> Converted:
    known = mask(pc.is_in(cells.text, pa.array(labels, pa.string())))
    choices = ", ".join(labels[:10]) + (", …" if len(labels) > 10 else "")
    return Converted(cells.text).rejecting(present(cells.text) & ~known, f"is not one of {choices}")


def to_boolean(cells: Cells, rows: Rows) -> Converted:
    positions = pc.index_in(pc.ascii_lower(cells.text), pa.array(list(BOOLEANS)))
    values = pa.array(list(BOOLEANS.values())).take(positions)
    return Converted(values).rejecting(present(cells.text) & ~present(values), "is not true or false")


def to_uuid(cells: Cells, rows: Rows) -> Converted:
    """Convert UUIDs to 32 hexadecimal digits, without braces or hyphens."""
    digits = pc.ascii_lower(pc.replace_substring(pc.ascii_trim(cells.text, "{}"), "-", ""))
    return Converted(digits).rejecting(present(digits) & ~matches(digits, "[0-9a-f]{32}"), "is not a UUID")
