"""ONIX for Books 3.0 and 3.1, streamed. No entity or DTD is fetched or expanded."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import IO, Any

import numpy as np
from lxml import etree

from bookshop_ingest.cells.batches import Batch, Cells, FormatRules, ListUpdates, ReadContext
from bookshop_ingest.cells.records import chunks_by_size, to_batches
from bookshop_ingest.common import limits
from bookshop_ingest.common.errors import Refusal, row_too_long
from bookshop_ingest.sources.files.onix_products import FIELDS, NOTIFICATION, PRICES, Element, ProductReader

_RULES = FormatRules(
    has_header=False,
    later_wins=True,
    absent_is_unchanged=True,
    has_fixed_fields=True,
    list_updates=ListUpdates(field=PRICES, groups="markets", group="market", from_first_item="availability"),
)
_DELETE = "05"
_TEST_RECORDS = ("88", "89")
_BLOCK_BYTES = 65_536
_SAFE_PARSING: dict[str, Any] = {"resolve_entities": False, "load_dtd": False, "no_network": True}


def read_onix(stream: IO[bytes], context: ReadContext, source: str) -> Iterator[Batch]:
    has_products = False
    for chunk in chunks_by_size(_products(stream, context, source), 2_000):
        has_products = True
        numbers, records = zip(*chunk, strict=True)
        is_deletion = np.array([record.pop(NOTIFICATION) == _DELETE for record in records])
        rows = np.array(numbers)
        for batch in to_batches(records, rows, source=source, names=context.names, rules=_RULES):
            yield replace(_with_all_fields(batch), deleted=is_deletion[rows.searchsorted(batch.rows)])
    if not has_products:
        yield _with_all_fields(Batch(np.zeros(0, np.int64), {}, rules=_RULES))


def _with_all_fields(batch: Batch) -> Batch:
    """Add the ONIX fields that a batch lacks, as one that holds only deletions and block updates does."""
    return replace(batch, columns=dict.fromkeys(FIELDS, Cells.absent_from(len(batch.rows))) | dict(batch.columns))


def _products(stream: IO[bytes], context: ReadContext, source: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each product's number in the file and its record, skipping test records."""
    reader, number = None, 0
    for element in _top_elements(stream, source):
        if reader is None:
            reader = ProductReader(_checked_root(element.getparent(), source), context)
        if element.tag == reader.header_tag:
            reader.take_defaults(element)
            continue
        number += 1
        record = reader.record(element)
        if isinstance(record.get(PRICES), dict) and context.type_for(PRICES) and not context.column_for(PRICES):
            raise Refusal(f"{source} updates single markets, which _extra cannot follow; add the column `prices jsonb`")
        if record[NOTIFICATION] in _TEST_RECORDS:
            context.note("Test records were passed over")
        else:
            yield number, record


def _checked_root(root: Element, source: str) -> Element:
    """Return the root element, or refuse the file if it is not ONIX 3."""
    release = root.get("release") or ("3.0" if "/onix/3." in root.tag else "2.1")
    if not release.startswith("3."):
        raise Refusal(f"{source} is ONIX {release[:10]}, which is not read; ask for ONIX 3.0 or 3.1")
    return root


def _top_elements(stream: IO[bytes], source: str) -> Iterator[Element]:
    """Yield the header and each product, keeping only one of them in memory at a time."""
    wanted = ["{*}Header", "{*}header", "{*}Product", "{*}product"]
    parser = etree.XMLPullParser(["end"], tag=wanted, remove_comments=True, remove_pis=True, **_SAFE_PARSING)
    unfinished_bytes = 0
    try:
        while block := stream.read(_BLOCK_BYTES):
            parser.feed(block)
            if (unfinished_bytes := unfinished_bytes + len(block)) > limits.ROW_BYTES:
                raise row_too_long(source)
            for _, element in parser.read_events():
                root = element.getparent()
                if root is None or root.getparent() is not None:
                    continue
                if root.getroottree().docinfo.doctype and next(element.iter(etree.Entity), None) is not None:
                    _checked_root(root, source)
                    raise Refusal(f"{source} uses entities, which are not expanded; ask for it in plain UTF-8")
                yield element
                unfinished_bytes = 0
                element.clear()
                while element.getprevious() is not None:
                    del root[0]
        _checked_root(parser.close(), source)
    except etree.XMLSyntaxError as error:
        is_about_entities = "entit" in str(error).lower()
        problem = (
            "uses entities, which are not expanded" if is_about_entities else "is not whole XML, and may be cut short"
        )
        raise Refusal(f"{source} {problem}; ask for the file again, as ONIX 3 in plain UTF-8", str(error)) from None
