"""The files that the shop's partners deliver each day, each in its partner's own manner."""

from __future__ import annotations

import csv
import gzip
import io
import json
import random
from collections.abc import Callable, Iterable, Sequence
from datetime import date, timedelta
from decimal import Decimal
from typing import Any
from xml.sax.saxutils import escape

from bookshop_local.standin import shop

_STORES = {"EUR": "Dublin", "GBP": "Leeds", "USD": "Portland", "AUD": "Hobart"}
_ONIX_MESSAGE = """<?xml version="1.0" encoding="UTF-8"?>
<ONIXMessage release="3.0" xmlns="http://ns.editeur.org/onix/3.0/reference">
<Header>
  <Sender><SenderName>The stand-in's publisher</SenderName></Sender>
  <SentDateTime>{day:%Y%m%d}</SentDateTime>
  <DefaultPriceType>02</DefaultPriceType><DefaultCurrencyCode>GBP</DefaultCurrencyCode>
</Header>{products}
</ONIXMessage>
"""
_ONIX_PRODUCT = """
<Product>
  <RecordReference>com.example.{isbn}</RecordReference><NotificationType>03</NotificationType>
  <ProductIdentifier><ProductIDType>15</ProductIDType><IDValue>{isbn}</IDValue></ProductIdentifier>
  <DescriptiveDetail>
    <ProductComposition>00</ProductComposition><ProductForm>BC</ProductForm>
    <TitleDetail>
      <TitleType>01</TitleType>
      <TitleElement><TitleElementLevel>01</TitleElementLevel><TitleText>{title}</TitleText></TitleElement>
    </TitleDetail>
    <Contributor><ContributorRole>A01</ContributorRole><PersonName>{author}</PersonName></Contributor>
  </DescriptiveDetail>
  <PublishingDetail>
    <Publisher><PublishingRole>01</PublishingRole><PublisherName>{publisher}</PublisherName></Publisher>
    <PublishingDate><PublishingDateRole>01</PublishingDateRole><Date>{published_on:%Y%m%d}</Date></PublishingDate>
  </PublishingDetail>
  <ProductSupply>
    <SupplyDetail>
      <Supplier><SupplierRole>01</SupplierRole><SupplierName>{publisher}</SupplierName></Supplier>
      <ProductAvailability>21</ProductAvailability>
      <Price><PriceAmount>{price}</PriceAmount></Price>
    </SupplyDetail>
  </ProductSupply>
</Product>"""


def till_sales(delivered: date) -> list[dict[str, Any]]:
    """The sales of the day before."""
    chance = random.Random(f"tills {delivered}")
    sales = [shop.pick_sale(chance) for _ in range(chance.randrange(40, 80))]
    return [{"sold_on": delivered - timedelta(days=1), "store": _STORES[sale["currency"]], **sale} for sale in sales]


def _csv(header: Sequence[str], rows: Iterable[Iterable[Any]], separator: str = ",") -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([header, *rows])
    return text.getvalue()


def _catalogue(day: date) -> bytes:
    rows = [(book.isbn, book.title, book.author, book.publisher, book.published_on) for book in shop.books()]
    return _csv(["ISBN", "Title", "Author", "Publisher", "Published On"], rows).encode()


def _stock(day: date) -> bytes:
    chance = random.Random(f"stock {day}")
    rows = [
        (book.isbn, region, chance.randrange(25), chance.choice((0, 0, 0, 10)))
        for book in shop.books()
        for region in shop.REGIONS
    ]
    return _csv(["isbn", "region", "on_hand", "on_order"], rows).encode()


def _till_sales(day: date) -> bytes:
    sales = till_sales(day)
    return _csv(list(sales[0]), map(dict.values, sales)).encode()


def _supplier_prices(day: date) -> bytes:
    """A price list as a German spreadsheet saves it, with one mistyped ISBN."""
    rows = [
        [book.isbn, f"{book.price * Decimal('0.55'):.2f}".replace(".", ","), "EUR", f"{book.published_on:%d.%m.%Y}"]
        for book in shop.books()
    ]
    rows[17][0] = rows[17][0][:-1] + str((int(rows[17][0][-1]) + 1) % 10)
    table = _csv(["ISBN", "Net Price", "Currency", "Valid From"], rows, ";")
    return f"Preisliste für Händler, {day:%d.%m.%Y}\r\n\r\n{table}".encode("cp1252")


def _reviews(day: date) -> bytes:
    chance = random.Random(f"reviews {day}")
    reviews = [
        {
            "reviewId": f"{day}-{number}",
            "book": {"isbn": chance.choice(shop.books()).isbn},
            "stars": chance.choice((2, 3, 4, 4, 5, 5)),
            "reviewedAt": f"{day - timedelta(days=1)}T{chance.randrange(24):02d}:00:00Z",
        }
        for number in range(30)
    ]
    return gzip.compress("\n".join(map(json.dumps, reviews)).encode(), mtime=0)


def _publisher_titles(day: date) -> bytes:
    """A publisher's list, in ONIX 3.0."""
    products = [
        _ONIX_PRODUCT.format(
            isbn=book.isbn,
            title=escape(book.title),
            author=escape(book.author),
            publisher=escape(book.publisher),
            published_on=book.published_on,
            price=book.price,
        )
        for book in shop.books()
        if book.publisher == shop.books()[0].publisher
    ]
    return _ONIX_MESSAGE.format(day=day, products="".join(products)).encode()


FEEDS: dict[str, tuple[str, Callable[[date], bytes]]] = {
    "catalogue": ("csv", _catalogue),
    "stock": ("csv", _stock),
    "till_sales": ("csv", _till_sales),
    "supplier_prices": ("csv", _supplier_prices),
    "reviews": ("jsonl.gz", _reviews),
    "publisher_titles": ("xml", _publisher_titles),
}
