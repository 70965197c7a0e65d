"""A confirmation holds only for the preview that was shown."""

import io
import sys
from argparse import Namespace
from functools import partial

import pytest

from bookshop_ingest import OutdatedPreview, Refusal, Warehouse, accept, undo
from bookshop_local.repair_commands import _confirm_and_run


@pytest.fixture
def undo_first(db):
    db.create("id integer primary key, n integer, _load_id bigint")
    [load_id] = db.load("id,n\n1,1\n2,1\n", name="1.csv").load_ids
    return partial(undo, Warehouse(db.parameters), load_id)


@pytest.mark.parametrize("rows", ["2,5", "3,5"], ids=["one of its rows", "another row"])
def test_an_undo_is_refused_with_a_fresh_preview_once_another_load_has_run(db, undo_first, rows):
    shown = undo_first(is_dry_run=True)
    db.load(f"id,n\n{rows}\n", name="2.csv")
    before = db.rows()
    with pytest.raises(OutdatedPreview) as outdated:
        undo_first(is_dry_run=False, confirms=shown.fingerprint)
    assert db.rows() == before
    assert undo_first(is_dry_run=False, confirms=outdated.value.fresh.fingerprint) == outdated.value.fresh
    assert db.rows("id, n") == [tuple(map(int, rows.split(",")))]


def test_an_undo_is_refused_once_an_edit_by_hand_has_changed_what_it_would_do(db, undo_first):
    shown = undo_first(is_dry_run=True)
    db.run("update t set n = 9 where id = 2")
    with pytest.raises(OutdatedPreview, match="1 rows removed"):
        undo_first(is_dry_run=False, confirms=shown.fingerprint)


def test_the_command_too_does_only_what_it_has_shown(db, undo_first, monkeypatch):
    class SlowToAnswer(io.StringIO):
        def readline(self):
            db.load("id,n\n3,5\n", name="2.csv")
            return "y"

    monkeypatch.setattr(sys, "stdin", SlowToAnswer())
    with pytest.raises(OutdatedPreview):
        _confirm_and_run(undo_first, "Undo", Namespace(yes=False))
    assert len(db.rows()) == 3


def test_the_preview_of_one_answer_does_not_confirm_another(db, undo_first):
    with pytest.raises(Refusal) as refused:
        db.load("id,n\n3,5\n", name="2.csv", min_rows=2)
    answer = partial(accept, Warehouse(db.parameters), refused.value.load_id)
    shown = answer(is_dry_run=True, skip=True)
    with pytest.raises(OutdatedPreview):
        answer(confirms=shown.fingerprint)
    assert answer(skip=True, confirms=shown.fingerprint) == shown
