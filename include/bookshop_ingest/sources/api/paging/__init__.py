"""Reading every page of a query, in the style that the settings declare.

A first page is never assumed to be the whole result.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from bookshop_ingest.sources.api.client import Client
from bookshop_ingest.sources.api.paging.numbers import NumberPager
from bookshop_ingest.sources.api.paging.offsets import OffsetPager
from bookshop_ingest.sources.api.paging.pager import Pager
from bookshop_ingest.sources.api.paging.pointers import PointerPager
from bookshop_ingest.sources.api.settings import ApiSettings


def pager_for(client: Client, settings: ApiSettings, identity: Callable[[Any], Any]) -> Pager:
    """The pager for the style that `settings.paging` names.

    :param identity: returns a record's key, which stays the same when the record is edited
    """
    styles: dict[str, type[Pager]] = {"page": NumberPager, "offset": OffsetPager}
    return styles.get(settings.paging, PointerPager)(client, settings, identity)
