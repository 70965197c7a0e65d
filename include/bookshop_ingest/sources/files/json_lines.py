"""JSON Lines: one record to a line."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

from bookshop_ingest.cells.batches import RECORDS_IN_A_FILE, Batch, ReadContext
from bookshop_ingest.cells.json_text import decode_as_sent, too_deep
from bookshop_ingest.cells.records import to_batches
from bookshop_ingest.common import limits
from bookshop_ingest.common.errors import Refusal, row_too_long, shown

_LINE_END = re.compile(r"\r\n?")


def read_json_lines(blocks: Iterator[str], context: ReadContext, source: str) -> Iterator[Batch]:
    number = 0
    for block in blocks:
        # `splitlines()` would also split at characters such as U+2028, which a JSON string may hold.
        lines = (_LINE_END.sub("\n", block) if "\r" in block else block).removesuffix("\n").split("\n")
        records, rows = [], []
        for line in lines:
            number += 1
            if not line or line.isspace():
                continue
            if len(line) > limits.ROW_BYTES:
                raise row_too_long(f"{source}, row {number}")
            try:
                records.append(decode_as_sent(line))
            except RecursionError:
                raise too_deep(f"{source}, row {number}") from None
            except (ValueError, ArithmeticError) as error:
                raise Refusal(
                    f"{source}, row {number} is not one whole JSON record, so the file is cut short "
                    "or is not JSON Lines; ask for it again, with one record to a line",
                    f"{error}: {shown(line)}",
                ) from None
            rows.append(number)
        if records:
            yield from to_batches(records, np.array(rows), source=source, names=context.names, rules=RECORDS_IN_A_FILE)
