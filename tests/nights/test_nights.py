"""Random nights against the model. After each run the table equals it, or the run is red and its answer works.

This plays 3 sequences for each kind of table. For the long form: NIGHTS=130 NIGHTS_SEED=1 ./dev test tests/nights -s
"""

import os
from collections import Counter
from functools import partial

import pytest
from hypothesis import Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from bookshop_ingest.load import unchanged
from tests.nights.api import ApiNights
from tests.nights.files import FileNights
from tests.nights.history import HistoryNights

SEQUENCES = int(os.environ.get("NIGHTS", 3))
KINDS = {
    **{
        f"{kind}{'' if has_load_id else ', no _load_id'}": partial(FileNights, kind=kind, has_load_id=has_load_id)
        for kind in ("merge", "snapshot", "replace_by", "append")
        for has_load_id in (True, False)
    },
    "replace_by, keyed": partial(FileNights, kind="replace_by", has_key=True),
    "versions": partial(FileNights, kind="merge", feeds={"a/": ["value", "version"]}),
    "two feeds, own columns": partial(FileNights, kind="merge", feeds={"a/": ["value"], "b/": ["stock"]}),
    "two feeds, same columns": partial(FileNights, kind="merge", feeds={"a/": ["value"], "b/": ["value"]}),
    "merge with history": partial(HistoryNights, kind="merge"),
    "snapshot with history": partial(HistoryNights, kind="snapshot"),
    "API that lists deletions": partial(ApiNights, lists_deletions=True),
    "API as a snapshot": partial(ApiNights, lists_deletions=False),
}


@pytest.mark.parametrize("kind", KINDS)
def test_after_each_night_the_table_is_right_or_the_refusal_names_its_answer(db, shop, kind, monkeypatch):
    monkeypatch.setattr(unchanged, "SMALLEST_FILE", 0)  # So that these small files use the cache of lines too.
    tally, more = Counter(), {"shop": shop} if kind.startswith("API") else {}

    def start():
        tally["sequences"] += 1
        return KINDS[kind](db, tally, **more)

    # Shrinking would replay thousands of loads. A failure prints its steps as they were.
    run_state_machine_as_test(
        seed(os.environ.get("NIGHTS_SEED", "") + kind)(start),
        settings=settings(max_examples=SEQUENCES, stateful_step_count=20, phases=[Phase.generate]),
    )
    print(f"\n{kind}: {dict(tally)}")
    assert tally["runs"] > SEQUENCES
