import numpy as np
import pyarrow as pa
import pytest

from bookshop_ingest.cells.batches import Cells, ReadContext
from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.contract.values.documents import to_json


@pytest.mark.parametrize("depth", [101, 100_000])
@pytest.mark.parametrize("padding", ["", " ", "\r\n\t"])
def test_json_nested_past_100_is_refused_whatever_space_it_starts_with(padding, depth):
    """Text from another database is not trimmed, so its JSON may start with white space."""
    cells = Cells(pa.array([padding + "[" * depth + "]" * depth]))
    with pytest.raises(Refusal, match="100 deep"):
        to_json(cells, np.array([1]), context=ReadContext(), column="doc", source="shop.items")
