"""The cache of a table's lines spares work, and never changes a result."""

import os
from functools import partial

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.common.hash_index import NOT_FOUND, HashIndex
from bookshop_ingest.load import unchanged
from bookshop_ingest.load.modes.merge import Merge
from bookshop_ingest.postgres import stored_keys
from tests.support import files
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
    assert spared == [0, 2, 3, 2]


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
def test_an_index_of_hashes_finds_its_own_and_no_others(size):
    own, others = np.random.default_rng(size).integers(-(2**63), 2**63 - 1, (2, size))
    index = HashIndex(own)
    assert (index.positions_of(own) == np.arange(size)).all()
    assert (index.positions_of(np.concatenate([others, own ^ 1, own ^ (1 << 62), [0]])) == NOT_FOUND).all()


# Some of these cells show how a column writes its numbers or dates, and some give rise to a note or a refusal.
ROWS = st.tuples(
    st.sampled_from("1234x"),
    st.sampled_from(["1", "1.0", "1", "2", "", "9", "free", "1,5", "1.000", "1,000", "£2", "$2"]),
    st.sampled_from(["a", "a", "", " ", "b\0"]),
    st.sampled_from(["2026-01-01", "2026-01-01", "2026-01-02", "01/02/2025", "13/01/2025", "01/13/2025"]),
)
EDITS = ["update {} set price = 3 where id = 2", "delete from {} where id = 3", "insert into {} (id) values (7)"]
NIGHTS = st.lists(
    st.tuples(
        st.dictionaries(st.integers(0, 4), st.none() | ROWS, max_size=2),
        st.sampled_from([None] * 7 + ["without a column", "null_values", "undo", "erase", *EDITS]),
    ),
    min_size=3,
    max_size=6,
)


@settings(max_examples=int(os.environ.get("CACHE_LISTS", "10")))
@given(
    nights=NIGHTS,
    snapshot=st.booleans(),
    is_versioned=st.booleans(),
    batch_rows=st.sampled_from([1, 2, 5_000]),
    spelt=st.sampled_from([partial(files.as_csv, delimiter=";"), files.as_json_lines]),
)
def test_the_table_the_receipt_and_the_rejects_are_the_same_without_it(
    pooled_database, tmp_path_factory, nights, snapshot, is_versioned, batch_rows, spelt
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
        "batch_rows": batch_rows,
        "personal": ["note"],
    }
    rows = {place: (str(place + 1), "1", f"note {place}", "2026-01-01") for place in range(9) if place != 4}

    def night(table, content, event):
        null_values = ["1"] if event == "null_values" else []
        try:
            receipt = db.load(content, table=table, on_repeat="load", null_values=null_values, **options)
            if event == "undo":
                db.undo(receipt.load_ids[0])
        except Refusal as refusal:
            return type(refusal)
        if event == "erase":
            db.erase("note", "note 1", table)
        if event in EDITS:
            db.run(event.format(table) + " on conflict do nothing" * event.startswith("insert"))
        own_loads = f"bookshop_meta.loads where table_name = 'public.{table}' order by load_id"
        rejects = f"select row_number, reason, closed_by is null from bookshop_meta.rejects natural join {own_loads}"
        notes = [note for note in receipt.notes if "file-" not in note]
        ledger = db.run(f"{rejects}, row_number"), db.run(f"select levels from {own_loads}")
        return counts(receipt), notes, db.rows("id, price, note, updated_at", table), ledger

    for changes, event in [({}, None), *nights]:
        rows = {place: row for place, row in (rows | changes).items() if row}
        lines = [("id", "price", "note", "updated_at"), *rows.values()]
        content = spelt([line[:2] + line[3:] if event == "without a column" else line for line in lines])
        expected = night("uncached", content, event)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(unchanged, "SMALLEST_FILE", 0)
            assert night("t", content, event) == expected


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_line_is_known_by_its_own_bytes_though_cells_hold_line_ends_and_blank_rows_are_dropped(db, spared, end):
    db.create(COLUMNS)
    lines = ["id,price,note", '1,1,"a\nb"', ",,", '2,2,"c""\r\n"', "3,3,d", "4,4,e", ""]
    db.load(end.join(lines))
    lines.remove(",,")
    lines[3] = "3,7,d"
    assert counts(db.load(end.join(lines))) == {"updated": 1, "unchanged": 3}
    assert (spared[-1], db.rows("id, price")) == (3, [(1, 1), (2, 2), (3, 7), (4, 4)])


def test_the_same_line_under_another_header_is_not_known(db, spared):
    db.create("id integer primary key, a text, b text")
    db.load("id,a,b\n1,x,y\n")
    db.load("id,b,a\n1,x,y\n")
    assert db.rows() == [(1, "y", "x")]


def test_a_known_line_is_read_anew_when_the_other_lines_show_another_order_of_dates(db, spared):
    db.create("id integer primary key, day date")
    db.load("id,day\n1,01/02/2026\n2,13/01/2026\n")
    assert "can be read two ways" in str(db.refusal("id,day\n1,01/02/2026\n"))
    db.load("id,day\n1,01/02/2026\n2,01/13/2026\n")
    assert db.rows("id, day::text") == [(1, "2026-01-02"), (2, "2026-01-13")]


def test_known_lines_still_give_their_notes_and_count_towards_a_mix_of_currencies(db, spared):
    db.create(COLUMNS)
    first = db.load(as_csv({1: "£1,a", 2: "2,b"}))
    assert db.load(as_csv({1: "£1,a", 2: "3,b"})).notes == first.notes != ()
    assert "mixes currencies" in str(db.refusal(as_csv({1: "£1,a", 2: "$3,b"})))


def test_known_lines_count_towards_a_control_row(db, spared):
    db.create(COLUMNS)
    load = partial(db.load, control_row=["END", "{price}", "{rows}"])
    load(as_csv(LIST | {"END": "10.50,4"}))
    assert load(as_csv(LIST | {2: "3,b", "END": "11.50,4"})).unchanged == spared[-1] == 3
    with pytest.raises(Refusal, match="does not agree with its control row"):
        load(as_csv(LIST | {2: "4,b", "END": "11.50,4"}))


def test_a_known_line_is_blanked_once_its_column_is_declared_personal(db, spared):
    db.create(COLUMNS, before="create table people (name text)")
    db.load("name\nAnn Smith\n", table="people", personal=["name"])
    db.erase_person("Ann Smith")
    db.load(as_csv({1: "1,Ann Smith", 2: "2,b"}))
    db.load(as_csv({1: "1,Ann Smith", 2: "3,b"}), personal=["note"])
    assert db.rows("id, note") == [(1, None), (2, "b")]


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        ("text", ['"a,""b"""', '"line\nbreak"', "\\."]),
        ("char(4)", ["a", "bb", "cccc"]),
        ("numeric(6, 2)", ["1.5", "-0.25", "100"]),
        ("uuid", [f"a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a1{last}" for last in "123"]),
        ("timestamptz", ["1890-01-01 00:00Z", "2026-10-25 01:30:00.5+02", "2026-01-01"]),
        ("date", ["0001-01-01", "2026-01-01", "9999-12-31"]),
    ],
)
def test_a_snapshot_deletes_just_the_row_that_it_lacks_whatever_the_key(db, spared, kind, keys):
    db.create(f"id {kind}, line integer, primary key (id, line)")
    lines = [f"{key},{line}\n" for key in keys for line in (1, 2)]
    db.load("".join(["id,line\n", *lines]), snapshot=True)
    for night in (1, 2):
        del lines[night - 1]
        assert counts(db.load("".join(["id,line\n", *lines]), snapshot=True)) == {"unchanged": 6 - night, "deleted": 1}
    assert db.rows("line") == [(1,), (2,), (2,), (2,)]
    assert spared == [0, 5, 4]


def test_a_stored_key_that_cannot_be_hashed_again_is_not_taken_for_missing(db, spared, monkeypatch):
    db.create(COLUMNS)
    db.load(as_csv(LIST), snapshot=True)
    monkeypatch.setattr(stored_keys, "as_checked", lambda column, texts: pa.nulls(len(texts), pa.int32()))
    assert counts(db.load(as_csv({1: LIST[1], 2: LIST[2], 3: LIST[3]}), snapshot=True))["deleted"] == 1
    assert db.rows("id") == [(1,), (2,), (3,)]


def test_a_label_that_is_renamed_and_added_again_is_not_taken_for_unchanged(db, spared):
    db.create("id integer primary key, state state", before="create type state as enum ('new', 'old')")
    db.load("id,state\n1,new\n2,old\n")
    db.run("alter type state rename value 'new' to 'fresh'; alter type state add value 'new'")
    db.load("id,state\n2,old\n1,new\n")
    assert db.rows("state::text") == [("new",), ("old",)]
