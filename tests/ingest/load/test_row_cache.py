"""The cache of a table's rows spares PostgreSQL work, and never changes a result."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.common.hash_set import HashSet
from bookshop_ingest.load import unchanged
from bookshop_ingest.load.modes.merge import Merge
from tests.support.database import Database, counts

COLUMNS = "id integer primary key, price numeric check (price < 9), note text default 'none', _load_id bigint"
LIST = {1: "1.50,a", 2: "2,b", 3: "3,", 4: "4,d"}


@pytest.fixture
def spared(monkeypatch):
    """Has every file use the cache, and tells how many rows each load has left out of its stage."""
    counts, save = [], unchanged.RowCache.save
    monkeypatch.setattr(unchanged, "SMALLEST_FILE", 0)
    monkeypatch.setattr(unchanged.RowCache, "save", lambda own, *rest: (counts.append(own.spared), save(own, *rest)))
    return counts


def as_csv(rows):
    return "id,price,note\n" + "".join(f"{key},{cells}\n" for key, cells in rows.items())


@pytest.mark.parametrize("more_columns", ["", ", _deleted_at timestamptz"])
@pytest.mark.parametrize("snapshot", [False, True])
def test_night_after_night_only_what_has_changed_is_staged(db, spared, snapshot, more_columns):
    db.create(COLUMNS + more_columns)
    nights = [
        LIST,
        LIST | {1: "1.5,a", 2: "5,b"},
        {1: "1.5,a", 2: "5,b", 3: "3,", 5: "x,"},
        {1: "1.5,a", 2: "5,b", 3: "3,c"},
    ]
    for rows in nights:
        db.load(as_csv(rows), snapshot=snapshot, max_rejected=1)
    assert spared == [0, 3, 3, 2]


@pytest.mark.parametrize("edit", ["update t set note = 'edited' where id = 2", "delete from t where id = 2"])
@pytest.mark.parametrize("is_during_a_load", [False, True])
def test_a_row_that_someone_has_edited_is_never_taken_for_unchanged(db, spared, monkeypatch, edit, is_during_a_load):
    db.create(COLUMNS)
    db.load(as_csv(LIST))
    with monkeypatch.context() as patch:
        merge = Merge.merge
        if is_during_a_load:
            patch.setattr(Merge, "merge", lambda *arguments: (merge(*arguments), db.run(edit))[0])
        db.load(as_csv(LIST | {1: "7,a"}))
    if not is_during_a_load:
        db.run(edit)
    assert db.load(as_csv(LIST | {1: "8,a"})).unchanged == 2
    assert db.one("select note from t where id = 2") == "b"


@pytest.mark.parametrize("check", ["day <= current_date", "day <= now()"])
def test_a_table_whose_checks_go_by_the_date_has_no_cache(db, spared, check):
    db.create(f"id integer primary key, day date check ({check})")
    for key in (2, 3):
        db.load(f"id,day\n1,2026-01-01\n{key},2026-01-01\n")
    assert spared == [0, 0]


@pytest.mark.parametrize("size", [0, 1, 30_000, 400_000])
def test_a_set_of_hashes_has_its_own_and_no_others(size):
    own, others = np.random.default_rng(size).integers(-(2**63), 2**63 - 1, (2, size))
    hashes = HashSet(own)
    assert hashes.has(own).all()
    assert not hashes.has(np.concatenate([others, own ^ 1, own ^ (1 << 62), [0]])).any()


ROWS = st.tuples(
    st.sampled_from("1234x"),
    st.sampled_from(["1", "1.0", "1", "2", "", "9", "free"]),
    st.sampled_from(["a", "a", ""]),
    st.sampled_from(["2026-01-01", "2026-01-01", "2026-01-02"]),
)
EDITS = ["update {} set price = 3 where id = 2", "delete from {} where id = 3", "insert into {} (id) values (7)"]
NIGHTS = st.lists(
    st.tuples(
        st.dictionaries(st.integers(0, 4), st.none() | ROWS, max_size=2),
        st.sampled_from([None] * 6 + ["without a column", "undo", *EDITS]),
    ),
    min_size=3,
    max_size=6,
)


@settings(max_examples=15)
@given(nights=NIGHTS, snapshot=st.booleans(), is_versioned=st.booleans())
def test_the_table_the_receipt_and_the_rejects_are_the_same_without_it(
    pooled_database, tmp_path_factory, nights, snapshot, is_versioned
):
    db = Database(pooled_database, tmp_path_factory.mktemp("nights"))
    db.reset()
    definition = f"{COLUMNS}, updated_at timestamptz"
    db.create(definition, before=f"create table uncached ({definition})")
    options = {
        "snapshot": snapshot,
        "max_rejected": 9,
        "max_deleted": 1,
        "version_column": None if is_versioned else False,
    }
    rows = {place: (str(place + 1), "1", "a", "2026-01-01") for place in range(4)}

    def night(table, content, event):
        try:
            receipt = db.load(content, table=table, on_repeat="load", **options)
            if event == "undo":
                db.undo(receipt.load_ids[0])
        except Refusal as refusal:
            return type(refusal)
        if event in EDITS:
            db.run(event.format(table) + " on conflict do nothing" * event.startswith("insert"))
        rejects = f"""
            select row_number, reason, closed_by is null from bookshop_meta.rejects
            join bookshop_meta.loads using (load_id) where table_name = 'public.{table}' order by load_id, row_number
        """
        return counts(receipt), db.rows("id, price, note, updated_at", table), db.run(rejects)

    for changes, event in [({}, None), *nights]:
        rows = {place: row for place, row in (rows | changes).items() if row}
        lines = [("id", "price", "note", "updated_at"), *rows.values()]
        content = "".join(
            ",".join(line[:2] + line[3:] if event == "without a column" else line) + "\n" for line in lines
        )
        expected = night("uncached", content, event)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(unchanged, "SMALLEST_FILE", 0)
            assert night("t", content, event) == expected


def test_a_label_that_is_renamed_and_added_again_is_not_taken_for_unchanged(db, spared):
    db.create("id integer primary key, state state", before="create type state as enum ('new', 'old')")
    db.load("id,state\n1,new\n2,old\n")
    db.run("alter type state rename value 'new' to 'fresh'; alter type state add value 'new'")
    db.load("id,state\n2,old\n1,new\n")
    assert db.rows("state::text") == [("new",), ("old",)]
