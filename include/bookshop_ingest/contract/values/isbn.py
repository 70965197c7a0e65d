"""ISBNs, stored as their 13 digits."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bookshop_ingest.cells.batches import Cells, Rows, mask, matches, present, text_bytes, without
from bookshop_ingest.contract.values.converted import Converted

_WEIGHTS_13 = np.array([1, 3] * 6, np.int32)
_WEIGHTS_10 = np.arange(10, 0, -1, dtype=np.int32)
# A spreadsheet that took the ISBN for a number may have dropped up to three leading zeros.
_SHAPE = r"97[89]\d{10}|\d{6,9}[\dX]"
# This matches what is often written around an ISBN: a label, Excel's ="…", a trailing .0, spaces and dashes.
_WRAPPING = r"""^(?:="|'|ISBN(?:-?1[03][: ])?:?)|(?:"|\.0)$|[\s\x{a0}\x{2010}-\x{2014}]"""


def to_isbn(cells: Cells, rows: Rows) -> Converted:
    """Check each ISBN-10 or ISBN-13 against its checksum, and convert it to 13 digits."""
    text = pc.replace_substring(cells.text, "-", "")
    shaped = matches(text, _SHAPE)
    if (misshapen := present(text) & ~shaped).any():
        bare = pc.replace_substring_regex(pc.ascii_upper(without(cells.text, ~misshapen)), _WRAPPING, "")
        text = pc.coalesce(pc.replace_substring(bare, "-", ""), text)
        shaped = matches(text, _SHAPE)
        misshapen = present(text) & ~shaped

    padded = pc.ascii_lpad(without(text, ~shaped).fill_null(""), 13, "0")
    digits = np.frombuffer(text_bytes(padded), np.uint8).reshape(-1, 13) - ord("0")
    digits[:, 12] = np.minimum(digits[:, 12], 10)  # The X that may end an ISBN-10 stands for 10.
    is_isbn_10 = digits[:, 0] == 0
    passes_as_isbn_10 = digits[:, 3:] @ _WEIGHTS_10 % 11 == 0
    digits[is_isbn_10, :3] = 9, 7, 8
    check_digit = -(digits[:, :12] @ _WEIGHTS_13) % 10
    passes_checksum = np.where(is_isbn_10, passes_as_isbn_10, check_digit == digits[:, 12])
    digits[:, 12] = check_digit

    offsets = np.arange(len(digits) + 1, dtype=np.int32) * 13
    isbns = pa.StringArray.from_buffers(len(digits), pa.py_buffer(offsets), pa.py_buffer(digits + ord("0")))
    converted = Converted(without(isbns, ~present(text))).rejecting(
        shaped & ~passes_checksum, "fails the ISBN checksum"
    )
    if misshapen.any():
        exponent = misshapen & mask(pc.match_substring_regex(text, r"^\d([.,]\d+)?E\+?\d+$"))
        converted = converted.rejecting(exponent, "is in exponent notation, which has lost digits; save ISBNs as text")
        converted = converted.rejecting(misshapen & ~exponent, "is not an ISBN")
    return converted
