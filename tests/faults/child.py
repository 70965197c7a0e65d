"""One load in a process that can be killed. It is forked from a server that has made the imports."""

import sys
from datetime import timedelta

from bookshop_ingest.errors import Outage
from bookshop_ingest.feeds import api as api_feeds
from bookshop_ingest.feeds import files as file_feeds
from bookshop_ingest.sources.api import client, exports
from bookshop_ingest.sources.api.settings import Api, ApiSettings
from bookshop_ingest.sources.files.stores import Bucket
from bookshop_local.standin.api import TOKEN
from bookshop_local.standin.storage import BUCKET
from tests.support.bucket import s3_client
from tests.support.database import Database

OUTAGE = 75


def load(kind, parameters, s3_port, prefix, api_url):
    destination = Database(parameters).destination(
        kind, max_rejected=5, snapshot=kind == "snapshot", max_deleted=1, on_change="replace"
    )
    try:
        if kind in ("pages", "export"):
            shop = client.Client(Api(api_url, ApiSettings(until_param="until"), token=TOKEN))
            span = api_feeds.plan_span(destination, shop.api, "items", None, None, timedelta(seconds=1))
            if kind == "pages":
                api_feeds.load_pages(destination, shop, "items", "items?limit=200", span)
            else:
                api_feeds.load_export(
                    destination, shop, "items", exports.start(shop, "items", span.since, None, str(span)), span
                )
        else:
            file_feeds.load_prefix(destination, Bucket(s3_client(s3_port), BUCKET), f"{prefix}{kind}/")
    except Outage:
        sys.exit(OUTAGE)
