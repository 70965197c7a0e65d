"""The numbers in cells, read before the file's own decimal mark is settled."""

from __future__ import annotations

from contextlib import suppress
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bookshop_ingest.cells.batches import mask, matches, text_bytes, without
from bookshop_ingest.cells.currencies import CURRENCY

DECIMAL_MARKS = (".", ",")


def plain_numbers(text: pa.Array, mark: str) -> pa.Array:
    """Each cell in the form `-12.5`, or null if it is no number under this decimal mark."""
    thousands_mark = "," if mark == "." else "."
    if text_bytes(text).to_pybytes().translate(None, b"-.,0123456789") or mask(pc.ends_with(text, "-")).any():
        text = pc.replace_substring_regex(text, rf"[\s\x{{a0}}\x{{202f}}'’]|{CURRENCY}", "")
        text = pc.replace_substring_regex(text, r"^\((.*)\)$|^(.*)-$|^−(.*)$", r"-\1\2\3")
    whole, fraction = rf"(\d{{1,18}}|[1-9]\d{{0,2}}([{thousands_mark}]\d{{3}}){{1,5}})", rf"[{mark}]\d{{1,18}}"
    numbers = without(text, ~matches(text, rf"[+-]?({whole}({fraction})?|{fraction})"))
    return pc.replace_substring(pc.replace_substring(numbers, thousands_mark, ""), mark, ".")


def under_each_mark(text: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Parse the cells under each decimal mark. Returns two arrays, each indexed by mark and then by cell.

    The first holds the numbers, or NaN. The second holds the place value of each one's last digit, such as 0.01.
    """
    numbers, units = [], []
    for mark in DECIMAL_MARKS:
        plain = plain_numbers(text, mark)
        point = pc.find_substring(plain, ".").fill_null(-1).to_numpy()
        decimals = np.where(point < 0, 0, pc.binary_length(plain).fill_null(0).to_numpy() - point - 1)
        numbers.append(_as_floats(plain))
        units.append(10.0**-decimals)
    return np.stack(numbers), np.stack(units)


def likeliest_numbers(text: pa.Array) -> np.ndarray:
    """Each cell as a number or NaN, under the decimal mark that reads the most of them."""
    content = text_bytes(text).to_pybytes()
    other_bytes = content.translate(None, b" 0123456789-")
    # Most columns have one mark or none, and a cast is ten times as quick as a pattern.
    for mark in DECIMAL_MARKS:
        if not other_bytes.strip(mark.encode()) and not (other_bytes and _may_be_grouped(text, mark)):
            plain = pc.ascii_trim_whitespace(text) if b" " in content else text
            plain = pc.replace_substring(plain, ",", ".") if mark == "," else plain
            with suppress(pa.ArrowInvalid):
                return _as_floats(without(plain, mask(pc.equal(plain, ""))))
    if (is_a_word := matches(text, r"\D+")).any():
        return likeliest_numbers(pc.if_else(is_a_word, "", text))
    by_point, by_comma = (plain_numbers(text, mark) for mark in DECIMAL_MARKS)
    # If both marks read as many cells, any mark in them has three digits after it, and so more likely separates
    # thousands.
    prefers_point = (by_point.null_count, b"." in content) <= (by_comma.null_count, b"," in content)
    return _as_floats(by_point if prefers_point else by_comma)


def exact_sum(text: pa.Array, mark: str) -> Decimal:
    """Add up the cells as decimals, skipping those that are not numbers."""
    return pc.sum(plain_numbers(text, mark).cast(pa.decimal256(60, 18))).as_py() or Decimal()


def _may_be_grouped(text: pa.Array, mark: str) -> bool:
    """Whether the mark may separate thousands: in the first cells, three digits always follow it."""
    return all(cell is None or mark not in cell or cell.strip()[-4:-3] == mark for cell in text[:100].to_pylist())


def _as_floats(plain: pa.Array) -> np.ndarray:
    return np.asarray(plain.cast(pa.float64()).to_numpy(zero_copy_only=False))
