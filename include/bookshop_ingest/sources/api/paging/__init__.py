"""Reading every page of a URL, in each style of paging. Page one is never taken for the whole."""

from bookshop_ingest.sources.api.paging.numbers import NumberPager
from bookshop_ingest.sources.api.paging.offsets import OffsetPager
from bookshop_ingest.sources.api.paging.pager import Pager
from bookshop_ingest.sources.api.paging.pointers import PointerPager

PAGERS: dict[str, type[Pager]] = {
    "cursor": PointerPager,
    "link": PointerPager,
    "page": NumberPager,
    "offset": OffsetPager,
}
