"""Turning an ONIX product into a record. Codes such as `01` are from EDItEUR's code lists."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, TypeAlias

from bookshop_ingest.cells.batches import ReadContext

Element: TypeAlias = Any
# An element's children that matter here, by their reference names.
Children: TypeAlias = defaultdict[str, list[Element]]

NOTIFICATION, PRICES = "notification_type", "prices"
_FIELDS_BY_BLOCK = {
    "DescriptiveDetail": (
        "title",
        "subtitle",
        "author",
        "product_form",
        "language",
        "pages",
        "contributors",
        "subjects",
    ),
    "CollateralDetail": ("description",),
    "PublishingDetail": ("publisher", "imprint", "publishing_status", "published_on"),
    "ProductSupply": ("availability", "prices"),
}
FIELDS = ("record_reference", "isbn", *(name for names in _FIELDS_BY_BLOCK.values() for name in names))

# A composite is an element that holds other elements. Its short tag is its name in lower case.
_COMPOSITES = """
    Header ProductIdentifier DescriptiveDetail TitleDetail TitleElement Contributor Language Extent Subject
    CollateralDetail TextContent PublishingDetail Imprint Publisher PublishingDate ProductSupply SupplyDetail
    Supplier Price PriceDate Market Territory
"""
_SHORT_TAGS = {
    **{name: name.lower() for name in _COMPOSITES.split()},
    "DefaultLanguageOfText": "m184",
    "DefaultPriceType": "x310",
    "DefaultCurrencyCode": "m186",
    "RecordReference": "a001",
    "NotificationType": "a002",
    "ProductIDType": "b221",
    "IDValue": "b244",
    "ProductForm": "b012",
    "TitleType": "b202",
    "TitleElementLevel": "x409",
    "TitleText": "b203",
    "TitlePrefix": "b030",
    "TitleWithoutPrefix": "b031",
    "Subtitle": "b029",
    "SequenceNumber": "b034",
    "ContributorRole": "b035",
    "PersonName": "b036",
    "PersonNameInverted": "b037",
    "NamesBeforeKey": "b039",
    "PrefixToKey": "b247",
    "KeyNames": "b040",
    "NamesAfterKey": "b041",
    "SuffixToKey": "b248",
    "CorporateName": "b047",
    "CorporateNameInverted": "x443",
    "LanguageRole": "b253",
    "LanguageCode": "b252",
    "ExtentType": "b218",
    "ExtentValue": "b219",
    "ExtentUnit": "b220",
    "SubjectSchemeIdentifier": "b067",
    "SubjectCode": "b069",
    "SubjectHeadingText": "b070",
    "TextType": "x426",
    "Text": "d104",
    "ImprintName": "b079",
    "PublishingRole": "b291",
    "PublisherName": "b081",
    "PublishingStatus": "b394",
    "PublishingDateRole": "x448",
    "Date": "b306",
    "DateFormat": "j260",
    "SupplierName": "j137",
    "ProductAvailability": "j396",
    "PriceType": "x462",
    "PriceAmount": "j151",
    "CurrencyCode": "j152",
    "PriceDateRole": "x476",
    "MarketReference": "x587",
    "CountriesIncluded": "x449",
    "RegionsIncluded": "x450",
    "CountriesExcluded": "x451",
    "RegionsExcluded": "x452",
}
_BLOCK_UPDATE = "04"
_DISTINCTIVE_TITLE, _PRODUCT_LEVEL, _LANGUAGE_OF_TEXT, _PUBLICATION_DATE = "01", "01", "01", "01"
_AUTHOR = "A01"
# These roles are tried in order: publisher, co-publisher, and none given.
_PUBLISHER_ROLES = ("01", "02", None)
_ISBN_13, _GTIN_13, _ISBN_10 = "15", "03", "02"
# These extent types are tried in order: main content, all content, numbered pages, production count and absolute count.
_PAGE_COUNTS = ("00", "11", "05", "06", "07")
_UNIT_PAGES = "03"
# The full description is preferred to the short one.
_DESCRIPTION_TYPES = ("03", "02")
_NAME_PARTS = ("NamesBeforeKey", "PrefixToKey", "KeyNames", "NamesAfterKey", "SuffixToKey")
_DIGITS_BY_DATE_FORMAT = {"00": 8, "01": 6, "05": 4, "13": 8, "14": 8}
_FROM, _UNTIL, _FROM_AND_UNTIL = "14", "15", "24"
_TERRITORY = {
    "countries": "CountriesIncluded",
    "regions": "RegionsIncluded",
    "countries_excluded": "CountriesExcluded",
    "regions_excluded": "RegionsExcluded",
}
# These XHTML elements stand on lines of their own.
_BLOCK_ELEMENTS = "address blockquote br caption dd div dl dt h1 h2 h3 h4 h5 h6 hr li ol p pre table td th tr ul"
_LINE_BREAK = "\u2029"


class ProductReader:
    """Reads the products of one message, whose root element shows whether it uses reference tags or short tags."""

    def __init__(self, root: Element, context: ReadContext) -> None:
        namespace = root.tag[: root.tag.find("}") + 1]
        is_short = root.tag.endswith("ONIXmessage")
        self._names = {namespace + (short if is_short else name): name for name, short in _SHORT_TAGS.items()}
        self.header_tag = namespace + ("header" if is_short else "Header")
        self._context = context
        self._defaults: Children = defaultdict(list)

    def take_defaults(self, header: Element) -> None:
        self._defaults = self._children(header)

    def record(self, element: Element) -> dict[str, Any]:
        """Turn a product into a record. A block update's record has only the fields of the blocks that it holds."""
        product = self._children(element)
        notification = _text(product, "NotificationType")
        record: dict[str, Any] = {
            NOTIFICATION: notification,
            "record_reference": _text(product, "RecordReference"),
            "isbn": self._isbn(product),
        }
        markets = self._composites(product, "ProductSupply")
        # Each of these returns its block's values in the order of `_FIELDS_BY_BLOCK`.
        readers = (self._descriptive, self._collateral, self._publishing, lambda block: self._supply(markets))
        for (block, fields), read in zip(_FIELDS_BY_BLOCK.items(), readers, strict=True):
            if product[block] or notification != _BLOCK_UPDATE:
                record.update(zip(fields, read(self._children(*product[block])), strict=True))
        references = [_text(market, "MarketReference") for market in markets]
        if notification == _BLOCK_UPDATE and references and all(references):
            # This update replaces the prices of the named markets only. The others are in the table, so the load merges
            # the two.
            record[PRICES] = {"markets": references, "prices": record[PRICES]}
        return record

    def _children(self, *elements: Element) -> Children:
        children: Children = defaultdict(list)
        for element in elements:
            for child in element:
                if name := self._names.get(child.tag):
                    children[name].append(child)
        return children

    def _composites(self, parent: Children, name: str) -> list[Children]:
        """The children of each of the parent's composites of this name."""
        return [self._children(element) for element in parent[name]]

    def _isbn(self, product: Children) -> str | None:
        """The ISBN-13, or else a GTIN that lies in the range of ISBNs, or else the ISBN-10."""
        ids = {
            _text(each, "ProductIDType"): _text(each, "IDValue")
            for each in self._composites(product, "ProductIdentifier")
        }
        gtin = ids.get(_GTIN_13) or ""
        return ids.get(_ISBN_13) or (gtin if re.match("978|979[1-9]", gtin) else ids.get(_ISBN_10))

    def _descriptive(self, block: Children) -> tuple[Any, ...]:
        distinctive = _first_with_code(self._composites(block, "TitleDetail"), "TitleType", [_DISTINCTIVE_TITLE])
        title = _first_with_code(self._composites(distinctive, "TitleElement"), "TitleElementLevel", [_PRODUCT_LEVEL])
        contributors = self._contributors(block)
        authors = [each for each in contributors if each["role"] == _AUTHOR] or contributors[:1]
        language = _first_with_code(self._composites(block, "Language"), "LanguageRole", [_LANGUAGE_OF_TEXT])
        in_pages = [each for each in self._composites(block, "Extent") if _text(each, "ExtentUnit") == _UNIT_PAGES]
        subjects = [
            {
                "scheme": _text(each, "SubjectSchemeIdentifier"),
                "code": _text(each, "SubjectCode"),
                "heading": _text(each, "SubjectHeadingText"),
            }
            for each in self._composites(block, "Subject")
        ]
        return (
            _text(title, "TitleText") or _with_prefix(_text(title, "TitlePrefix"), _text(title, "TitleWithoutPrefix")),
            _text(title, "Subtitle"),
            ", ".join(dict.fromkeys(each["name"] for each in authors if each["name"])) or None,
            _text(block, "ProductForm"),
            _text(language, "LanguageCode") or _text(self._defaults, "DefaultLanguageOfText"),
            _text(_first_with_code(in_pages, "ExtentType", _PAGE_COUNTS), "ExtentValue"),
            contributors,
            subjects,
        )

    def _contributors(self, block: Children) -> list[dict[str, Any]]:
        contributors: list[dict[str, Any]] = []
        for position, each in enumerate(self._composites(block, "Contributor"), 1):
            sequence = _text(each, "SequenceNumber") or ""
            roles = [(role.text or "").strip() for role in each["ContributorRole"]]
            name = (
                _text(each, "PersonName")
                or " ".join(filter(None, (_text(each, part) for part in _NAME_PARTS)))
                or _text(each, "CorporateName")
                or _text(each, "PersonNameInverted")
                or _text(each, "CorporateNameInverted")
            )
            role = _AUTHOR if _AUTHOR in roles else next(iter(roles), None)
            contributors.append(
                {"sequence": int(sequence) if sequence.isdecimal() else position, "role": role, "name": name}
            )
        return sorted(contributors, key=lambda each: each["sequence"])

    def _collateral(self, block: Children) -> tuple[Any, ...]:
        content = _first_with_code(self._composites(block, "TextContent"), "TextType", _DESCRIPTION_TYPES)
        return (_text(content, "Text"),)

    def _publishing(self, block: Children) -> tuple[Any, ...]:
        publishers = self._composites(block, "Publisher")
        return (
            _text(_first_with_code(publishers, "PublishingRole", _PUBLISHER_ROLES), "PublisherName"),
            _text(self._children(*block["Imprint"]), "ImprintName"),
            _text(block, "PublishingStatus"),
            self._day(
                _first_with_code(self._composites(block, "PublishingDate"), "PublishingDateRole", [_PUBLICATION_DATE])
            ),
        )

    def _day(self, date: Children) -> str | None:
        """A date as `YYYY-MM-DD`.

        A week, a quarter or a season is returned with its format's code, so that it is rejected and not misread.
        """
        text = _text(date, "Date")
        if text is None:
            return None
        code = date["Date"][0].get("dateformat") or _text(date, "DateFormat")
        digits = text.replace("-", "")[: _DIGITS_BY_DATE_FORMAT.get(code or "00")]
        if (code and code not in _DIGITS_BY_DATE_FORMAT) or not re.fullmatch(r"\d{4}(\d\d){0,2}", digits):
            return f"{text} (date format {code})" if code else text
        if len(digits) < 8:
            self._context.note("published_on: a year or a month alone was taken as its first day")
        return f"{digits[:4]}-{digits[4:6] or '01'}-{digits[6:] or '01'}"

    def _supply(self, markets: Sequence[Children]) -> tuple[Any, ...]:
        supplies = [(market, supply) for market in markets for supply in self._composites(market, "SupplyDetail")]
        prices = [
            self._price(price, supply, market)
            for market, supply in supplies
            for price in self._composites(supply, "Price")
        ]
        return _text(supplies[0][1], "ProductAvailability") if supplies else None, prices

    def _price(self, price: Children, supply: Children, market: Children) -> dict[str, Any]:
        """One entry of `prices`. A price with no territory of its own takes that of its market."""
        territories = self._composites(price, "Territory") or self._composites(
            self._children(*market["Market"]), "Territory"
        )
        dates = {
            _text(each, "PriceDateRole"): _text(each, "Date") or "" for each in self._composites(price, "PriceDate")
        }
        both = dates.get(_FROM_AND_UNTIL, "")
        return {
            "type": _text(price, "PriceType") or _text(self._defaults, "DefaultPriceType"),
            "amount": _amount(_text(price, "PriceAmount")),
            "currency": _text(price, "CurrencyCode") or _text(self._defaults, "DefaultCurrencyCode"),
            "valid_from": _iso_day(dates.get(_FROM) or both[: len(both) // 2]),
            "valid_until": _iso_day(dates.get(_UNTIL) or both[len(both) // 2 :]),
            **{
                field: " ".join(filter(None, (_text(each, name) for each in territories))) or None
                for field, name in _TERRITORY.items()
            },
            "market": _text(market, "MarketReference"),
            "supplier": _text(self._children(*supply["Supplier"]), "SupplierName"),
            "availability": _text(supply, "ProductAvailability"),
        }


def _text(children: Children, name: str) -> str | None:
    """The text of the first child of this name, or None if that is missing or blank."""
    elements = children.get(name)
    return _plain_lines(elements[0]) if elements else None


def _first_with_code(composites: Sequence[Children], name: str, codes: Sequence[str | None]) -> Children:
    """The first composite whose child `name` holds one of the codes, tried in order, or else an empty one."""
    by_code = {_text(each, name): each for each in reversed(composites)}
    return next((by_code[code] for code in codes if code in by_code), defaultdict(list))


def _with_prefix(prefix: str | None, rest: str | None) -> str | None:
    """Join a title to its prefix, with no space after one such as the French `L'`."""
    if not prefix:
        return rest
    return prefix + ("" if prefix.endswith(("'", "’", "-")) else " ") + (rest or "")


def _iso_day(text: str) -> str | None:
    """Rewrite a leading `YYYYMMDD` as `YYYY-MM-DD`. Any time of day stays as it was written."""
    return re.sub(r"^(\d{4})(\d\d)(\d\d)(?!\d)", r"\1-\2-\3", text) or None


def _amount(text: str | None) -> Decimal | str | None:
    return Decimal(text) if text and re.fullmatch(r"\d+(\.\d+)?", text, re.ASCII) else text


def _plain_lines(element: Element) -> str | None:
    """An element's text without its XHTML tags, with a line for each paragraph."""
    if not len(element):
        return (element.text or "").strip() or None
    for block in element.iter(*(f"{{*}}{name}" for name in _BLOCK_ELEMENTS.split())):
        block.text = _LINE_BREAK + (block.text or "")
        block.tail = _LINE_BREAK + (block.tail or "")
    paragraphs = (" ".join(each.split()) for each in "".join(element.itertext()).split(_LINE_BREAK))
    return "\n".join(filter(None, paragraphs)) or None
