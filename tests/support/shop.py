from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from bookshop_ingest.common.span import Range
from bookshop_ingest.feeds.api import ApiFeed
from bookshop_ingest.ledger.entries import Feed
from bookshop_ingest.load.report import RunReport
from bookshop_ingest.load.run import open_run
from bookshop_ingest.sources.api.client import Client
from bookshop_ingest.sources.api.fetch import fetch
from bookshop_ingest.sources.api.settings import Api, ApiSettings, parse_moment, source_name
from bookshop_local.standin.api import TOKEN, ShopApi
from bookshop_local.standin.collection import Collection
from bookshop_local.standin.web import Server, serving

ITEMS = "id integer primary key, value integer, updated_at timestamptz"
START = datetime(2026, 1, 1, tzinfo=UTC)


def item(number, value=0, updated_at=None):
    return {"id": number, "value": value, "updated_at": updated_at or START + timedelta(hours=number)}


class Shop:
    """The stand-in's API with an endpoint `items`. A test may replace `respond` with an API of its own."""

    token = TOKEN

    def __init__(self):
        self.api = ShopApi(now=START)
        self.respond = self.api.respond
        self.requests = []
        self.server = Server("127.0.0.1", 0, self._record)
        self.url = f"{self.server.url}/api"
        self.stock([])

    def _record(self, request):
        self.requests.append(request)
        return self.respond(request)

    def stock(self, records):
        self.items = self.api.collections["items"] = Collection("id", records)

    def client(self, token=TOKEN, login=None, timezone="UTC", **settings):
        return Client(Api(self.url, ApiSettings.parse({}, settings), login, token, timezone))

    def fetch(self, endpoint="items", **settings):
        client = self.client(**settings)
        with client.http:
            return fetch(client, endpoint, None)

    def load(self, db, endpoint="items", *, since=None, until=None, api=None, records=None, written=None, **options):
        ranged = {name: options.pop(name) for name in ("lookback", "start", "full_read_every") if name in options}
        asked = Range(parse_moment(since, "since"), parse_moment(until, "until"), **ranged)
        client = self.client(timezone=options.get("timezone", "UTC"), **api or {})
        feed = Feed("shop", source_name("shop", written or endpoint))
        report = RunReport(source_name("shop", endpoint))
        with client.http, open_run(db.destination(**options), feed, report, asked=asked) as run:
            ApiFeed(run, client, endpoint, records).load()
        return report.receipt


@contextmanager
def running_shop():
    shop = Shop()
    with serving(shop.server):
        yield shop
