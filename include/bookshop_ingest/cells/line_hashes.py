"""One hash for each row as its source spelt it, by which a row that comes again is known before it is checked."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from bookshop_ingest.cells.batches import Batch, Lines
from bookshop_ingest.common.hash_index import Hashes

# UTF-8 has neither of these bytes, so no cell can hold one.
_BETWEEN_CELLS, _NULL = b"\xff", b"\xfe"


def line_hashes(batch: Batch) -> Hashes:
    """Two rows have the same hash if they have the same cells, under the same names and the same format's rules."""
    hashes = batch.columns.hashes() if isinstance(batch.columns, Lines) else _hash_cells(batch)
    return hashes ^ _salt(batch.rules)


def hash_lines(lines: Iterable[bytes], layout: object) -> Hashes:
    """Hash the bytes of each line, together with the `repr` of whatever gives them their meaning."""
    return np.fromiter(map(xxh3_64_intdigest, lines), np.uint64).view(np.int64) ^ _salt(layout)


def _hash_cells(batch: Batch) -> Hashes:
    columns = [*batch.columns.values(), *batch.named_values.values()]
    if not columns:
        return np.zeros(len(batch.rows), np.int64)
    texts = [cells.text.cast(pa.binary()) for cells in columns]
    filled = [text.fill_null(_NULL) if text.null_count else text for text in texts]
    layout = list(batch.columns), list(batch.named_values), [cells.json_strings for cells in columns]
    lines = pc.binary_join_element_wise(*filled, pa.scalar(_BETWEEN_CELLS))
    hashes = hash_lines(lines.to_numpy(zero_copy_only=False), layout)
    for position, cells in enumerate(columns):
        for kind, flags in (("literal", cells.literal), ("absent", cells.absent)):
            if flags is not None:
                hashes ^= flags * _salt((kind, position))
    return hashes


def _salt(described: object) -> np.int64:
    return np.uint64(xxh3_64_intdigest(repr(described).encode())).view(np.int64)
