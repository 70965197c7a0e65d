"""The project's own feeds."""

import runpy

import pytest

from bookshop_local.project import Project
from bookshop_local.standin.shop import make_isbn
from tests.support import onix
from tests.support.command import run_bookshop

HOURLY = runpy.run_path(str(Project.find().root / "dags/bookshop_feeds.py")).get("HOURLY", {})


def test_every_feed_fits_its_table_file():
    finished = run_bookshop("check")
    assert finished.returncode == 0, finished.stderr


@pytest.mark.skipif("publisher_titles" not in HOURLY, reason="The sample's feed has been removed")
def test_one_bad_product_refuses_a_publishers_whole_file(db, connections):
    # One in 200 is a share that the sample's more lenient feeds would let through.
    good = [onix.book(make_isbn(number), "Emma") for number in range(199)]
    file = db.write(onix.message(*good, onix.book("9780306406158", "Mistyped")), "titles.xml")
    finished = run_bookshop("load", "--feed", "publisher_titles", str(file))
    assert finished.returncode == 1
    assert "were rejected, past max_rejected=0 " in finished.stderr
    assert db.run("select outcome, rejected from bookshop_meta.loads") == [("refused", 1)]
    assert db.rows(table="raw.publisher_titles") == []
