"""Which feeds count as being in use."""

import pytest

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.ledger import status
from bookshop_ingest.ledger.entries import Task


def states(db):
    with db.connect() as connection:
        return {feed.source.split("/")[-2]: feed.state for feed in status.of_feeds(connection)}


@pytest.mark.parametrize(("successor", "left"), [("b", {"a": "refused"}), ("c", {})])
def test_a_feed_is_left_behind_only_if_its_mapped_index_passed_to_a_new_one(db, s3, successor, left):
    def task(run_id, index):
        return Task(dag_id="shop", run_id=run_id, task_id="load", map_index=index, try_number=1)

    db.create("id integer primary key")
    for folder, content in {"a": "id\nx\n", "b": "id\n1\n", "c": "id\n2\n"}.items():
        s3.put(f"{folder}/1.csv", content)
    with pytest.raises(Refusal):
        s3.load(db, "a/", task=task("first", 0))
    s3.load(db, "b/", task=task("first", 1))

    s3.load(db, f"{successor}/", task=task("second", 0))
    assert states(db) == {"b": "healthy", successor: "healthy"} | left
