"""JSON lists and wrappers."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bookshop_ingest.cells.batches import ReadContext
from bookshop_ingest.cells.records import to_records
from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.sources.files.json_documents import read_json_document

RECORDS = [{"sku": "a", "qty": 1, "tags": [{"sku": "]"}]}, {"sku": 'b",', "qty": 2}]
TEXT = st.text('"\\[]{},é \n', max_size=6)
VALUES = st.recursive(TEXT | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=5)


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "document",
    [
        RECORDS,
        {"count": 2, "errors": [], "data": RECORDS},
        {"meta": {"links": [{"rel": "x"}]}, "data": {"rows": RECORDS}},
    ],
)
def test_the_list_of_records_is_found(db, document, indent):
    db.create("sku text primary key, qty integer")
    db.load(json.dumps(document, indent=indent))
    assert db.rows() == [("a", 1), ('b",', 2)]


def test_a_lone_record_is_not_taken_for_a_wrapper(db):
    db.create("sku text primary key, qty integer")
    db.load(json.dumps(RECORDS[0], indent=2))
    assert db.rows() == [("a", 1)]


@pytest.mark.parametrize("document", ["[]", '{"data": []}'])
def test_an_empty_list_is_a_delivery_with_no_rows(db, document):
    db.create("sku text primary key, qty integer")
    db.load(json.dumps(RECORDS), snapshot=True)
    assert "would delete 2 of the 2 rows" in db.refusal(document, snapshot=True).headline


@settings(max_examples=300)
@given(
    st.lists(st.fixed_dictionaries({"sku": VALUES}), min_size=1), st.booleans(), st.integers(1, 40), st.integers(1, 30)
)
def test_the_records_come_back_wherever_the_text_is_cut_and_a_cut_file_is_refused(records, is_wrapped, size, lost):
    def read(text):
        def pieces():
            return (text[start : start + size] for start in range(0, len(text), size))

        batches = read_json_document(pieces, ReadContext(frozenset(["sku"])), "file")
        return [record for batch in batches for record in to_records(batch)]

    text = json.dumps({"a": ["["], "data": records, "z": {}} if is_wrapped else records, ensure_ascii=False)
    assert read(text) == records
    with pytest.raises(Refusal, match="cut short"):
        read(text[: max(len(text) - lost, 1)])
