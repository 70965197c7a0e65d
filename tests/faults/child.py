"""One load in a process that can be killed. It is forked from a server that has made the imports."""

import sys
from datetime import timedelta

from bookshop_ingest.common.errors import Outage
from bookshop_ingest.common.span import Range
from bookshop_ingest.feeds.api import ApiFeed
from bookshop_ingest.feeds.exports import ExportFeed, ExportOrder
from bookshop_ingest.ledger.entries import Feed
from bookshop_ingest.load.run import open_run
from bookshop_ingest.sources.api import client
from bookshop_ingest.sources.api.settings import Api, ApiSettings
from bookshop_ingest.sources.files.s3 import Bucket
from bookshop_local.standin.api import TOKEN
from bookshop_local.standin.storage import BUCKET
from tests.support.bucket import load_from, s3_client
from tests.support.database import Database

OUTAGE = 75


def load(kind, parameters, s3_port, prefix, api_url):
    destination = Database(parameters).destination(
        kind, max_rejected=5, snapshot=kind == "snapshot", max_deleted=1, on_change="replace"
    )
    try:
        if kind in ("pages", "export"):
            shop = client.Client(Api(api_url, ApiSettings(until_param="until"), token=TOKEN))
            asked = Range(lookback=timedelta(seconds=1))
            with open_run(destination, Feed("shop", "items"), asked=asked) as run:
                if kind == "pages":
                    ApiFeed(run, shop, "items?limit=200").load()
                else:
                    export, order = (
                        ExportFeed(ApiFeed(run, shop, "items")),
                        ExportOrder(timedelta(hours=1), "shop", {}, "warehouse", 0),
                    )
                    export.load(export.claim(order, None, lambda ticket: None).span)
        else:
            load_from(destination, Bucket(s3_client(s3_port), BUCKET), f"{prefix}{kind}/")
    except Outage:
        sys.exit(OUTAGE)
