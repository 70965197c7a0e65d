"""Small ONIX messages."""

import re

from bookshop_ingest.sources.files.onix_products import _SHORT_TAGS


def tag(name, *content, **children):
    inner = "".join([*(tag(child, value) for child, value in children.items()), *map(str, content)])
    return f"<{name}>{inner}</{name}>"


def title(text, kind="01", level="01", **more):
    element = tag("TitleElement", TitleElementLevel=level, **more or {"TitleText": text})
    return tag("TitleDetail", element, TitleType=kind)


def supply(amount, **price):
    detail = tag("Supplier", SupplierName="Gardners"), tag("Price", PriceAmount=amount, **price)
    return tag("ProductSupply", tag("SupplyDetail", *detail, ProductAvailability="21"))


def product(isbn, *blocks, notification="03"):
    identifier = tag("ProductIdentifier", ProductIDType="15", IDValue=isbn)
    return tag("Product", identifier, *blocks, RecordReference=f"ref-{isbn}", NotificationType=notification)


def book(isbn, name, **options):
    return product(isbn, tag("DescriptiveDetail", title(name)), supply("7.99"), **options)


def message(*products, release="3.0", short=False, prologue='<?xml version="1.0"?>'):
    header = tag("Header", DefaultPriceType="02", DefaultCurrencyCode="GBP")
    namespace = f"http://ns.editeur.org/onix/{release}/{'short' if short else 'reference'}"
    text = f'<ONIXMessage release="{release}" xmlns="{namespace}">{header}{"".join(products)}</ONIXMessage>'
    if short:
        tags = _SHORT_TAGS | {"ONIXMessage": "ONIXmessage"}
        text = re.sub(r"(</?)(\w+)", lambda found: found[1] + tags.get(found[2], found[2].lower()), text)
    return prologue + text
