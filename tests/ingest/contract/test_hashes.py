"""The hashes that the ledger keeps of rows."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bookshop_ingest.contract.hashes import row_hashes
from bookshop_ingest.postgres.catalogue import read_table


@pytest.fixture
def columns(db):
    db.create("name text, price numeric, n integer")
    with db.destination().warehouse.connect() as connection:
        return read_table(connection, "t").columns


@given(texts=st.lists(st.text(max_size=300), min_size=1, unique=True), data=st.data())
def test_a_texts_hash_does_not_depend_on_its_batch(columns, texts, data):
    position = data.draw(st.integers(0, len(texts) - 1))
    among_others = row_hashes([columns["name"]], {"name": pa.array(["first", *texts])[1:]})
    assert among_others[position] == row_hashes([columns["name"]], {"name": pa.array([texts[position]])})[0]


def test_usual_keys_have_hashes_of_their_own(columns):
    keys = pa.array([f"ORD-{number:09d}-{number % 7}" for number in range(500_000)])
    assert len(np.unique(row_hashes([columns["name"]], {"name": keys}))) == len(keys)


def test_equal_numbers_have_one_hash_however_they_are_spelt(columns):
    hashes = row_hashes([columns["price"]], {"price": pa.array(["10", "10.00", "010.0", "1", "100", "0.1"])}).tolist()
    assert (len(set(hashes[:3])), len(set(hashes))) == (1, 4)


def test_the_hashes_in_released_ledgers_stay_valid(columns):
    row = {"name": pa.array(["Emma"]), "price": pa.array(["9.90"]), "n": pa.array([3], pa.int32())}
    assert row_hashes(list(columns.values()), row).tolist() == [6663283657561684350]
