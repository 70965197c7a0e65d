"""For each question about a database, a feed that is asked it."""

from datetime import timedelta

from bookshop_ingest.common.questions import Question
from bookshop_ingest.common.span import Range
from bookshop_ingest.feeds import databases
from bookshop_ingest.ledger.entries import Feed
from bookshop_ingest.load.run import open_run
from bookshop_ingest.sources.databases.postgresql import PostgreSQL
from bookshop_ingest.sources.databases.selection import Selection


def _loaded_once(request):
    """The warehouse, which also holds the source `items`, and a function that runs the feed and gives its receipt."""
    db = request.getfixturevalue("db")
    db.create("id integer primary key, updated_at timestamptz, _load_id bigint")
    db.run("create table items as select id, now() as updated_at from generate_series(1, 10) as id; analyze items")
    source = PostgreSQL("postgres://erp:5432/erp", lambda: db.parameters)

    def run(full_read_every=None, **options):
        asked = Range(full_read_every=full_read_every or timedelta(), asks_if_large=full_read_every is None)
        with open_run(db.destination(**options), Feed("erp", "erp:items"), asked=asked) as feed_run:
            databases.DatabaseFeed(feed_run, source, Selection("items")).load()
        return feed_run.report.receipt

    run()
    return db, run


def missing_rows(request):
    db, run = _loaded_once(request)
    db.run("delete from items where id = 1")
    return run


def large_source(request):
    request.getfixturevalue("monkeypatch").setattr(databases, "LARGE_SOURCE_ROWS", 5)
    return _loaded_once(request)[1]


SCENARIOS = {Question.MISSING_ROWS: missing_rows, Question.LARGE_SOURCE: large_source}
