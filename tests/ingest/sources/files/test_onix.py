from datetime import date

import pytest

from bookshop_ingest.sources.files.onix_products import FIELDS
from tests.support.database import counts
from tests.support.onix import book, message, product, supply, tag, title

A, B, C = "9780306406157", "9780306406164", "9780804429573"
PRICE = {
    **dict.fromkeys(["valid_from", "valid_until", "market"]),
    **dict.fromkeys(["countries", "regions", "countries_excluded", "regions_excluded"]),
    **{"supplier": "Gardners", "availability": "21"},
}
TABLE = "isbn bookshop_meta.isbn primary key, title text not null, prices jsonb"
FULL = product(
    A,
    tag(
        "DescriptiveDetail",
        tag("Collection", title("The series")),
        title("THE DISTRIBUTOR'S", kind="10"),
        title("", TitlePrefix="The", TitleWithoutPrefix="Café &amp; Co", Subtitle="A novel"),
        tag("Contributor", SequenceNumber=3, ContributorRole="B06", CorporateName="Words Ltd"),
        tag("Contributor", SequenceNumber=2, ContributorRole="A01", PersonName="Anne Brontë"),
        tag(
            "Contributor",
            SequenceNumber=1,
            ContributorRole="A01",
            NamesBeforeKey="Guy",
            PrefixToKey="de",
            KeyNames="Maupassant",
        ),
        tag("Language", LanguageRole="02", LanguageCode="fre"),
        tag("Language", LanguageRole="01", LanguageCode="eng"),
        tag("Extent", ExtentType="04", ExtentValue=16, ExtentUnit="03"),
        tag("Extent", ExtentType="00", ExtentValue=245, ExtentUnit="03"),
        tag("Subject", SubjectSchemeIdentifier="93", SubjectCode="FFP"),
        ProductForm="BC",
    ),
    tag("CollateralDetail", tag("TextContent", TextType="03", Text="<p>One <em>line</em>.</p><p>Two.</p>")),
    tag(
        "PublishingDetail",
        tag("Imprint", ImprintName="Small"),
        tag("Publisher", PublishingRole="01", PublisherName="Large"),
        tag("PublishingDate", PublishingDateRole="11", Date="1968"),
        tag("PublishingDate", PublishingDateRole="01", DateFormat="01", Date="200608"),
        PublishingStatus="04",
    ),
    tag("RelatedMaterial", tag("RelatedProduct", tag("ProductIdentifier", ProductIDType="15", IDValue=B))),
    supply("7.99", Territory=tag("CountriesIncluded", "GB IE")),
    supply("9.50", CurrencyCode="EUR", PriceType="01"),
)


@pytest.mark.parametrize(
    "content",
    [
        message(FULL),
        message(FULL, short=True, release="3.1"),
        message(FULL, prologue='<?xml version="1.0" encoding="ISO-8859-1"?>').encode("latin-1"),
        message(FULL, prologue='<?xml version="1.0" encoding="UTF-16"?>').encode("utf-16"),
    ],
    ids=["reference", "short", "latin-1", "utf-16"],
)
def test_a_product_gives_its_own_fields(db, content):
    types = {
        "pages": "integer",
        "published_on": "date",
        **dict.fromkeys(("contributors", "subjects", "prices"), "jsonb"),
    }
    db.create(", ".join(f"{name} {types.get(name, 'text')}" for name in FIELDS))
    assert db.load(content).notes == ("published_on: a year or a month alone was taken as its first day",)
    assert dict(zip(FIELDS, db.rows()[0], strict=True)) == {
        "record_reference": f"ref-{A}",
        "isbn": A,
        "title": "The Café & Co",
        "subtitle": "A novel",
        "author": "Guy de Maupassant, Anne Brontë",
        "product_form": "BC",
        "language": "eng",
        "pages": 245,
        "contributors": [
            {"sequence": 1, "role": "A01", "name": "Guy de Maupassant"},
            {"sequence": 2, "role": "A01", "name": "Anne Brontë"},
            {"sequence": 3, "role": "B06", "name": "Words Ltd"},
        ],
        "subjects": [{"scheme": "93", "code": "FFP", "heading": None}],
        "description": "One line.\nTwo.",
        "publisher": "Large",
        "imprint": "Small",
        "publishing_status": "04",
        "published_on": date(2006, 8, 1),
        "availability": "21",
        "prices": [
            PRICE | {"type": "02", "amount": 7.99, "currency": "GBP", "countries": "GB IE"},
            PRICE | {"type": "01", "amount": 9.5, "currency": "EUR"},
        ],
    }


def test_an_update_changes_only_its_blocks_and_the_later_record_wins(db):
    db.create(TABLE)
    db.load(message(book(A, "Old"), book(A, "Emma"), book(C, "A test", notification="89")))
    updates = [product(isbn, supply("1.5"), notification="04") for isbn in (A, B, C)]
    receipt = db.load(message(book(B, "Odes"), *updates), max_rejected=1)
    assert counts(receipt) == {"inserted": 1, "updated": 1, "superseded": 1, "rejected": 1}
    assert db.rows("title, prices -> 0 ->> 'amount'") == [("Emma", "1.5"), ("Odes", "1.5")]
    assert db.rejects()[0][:2] == (4, "title")


def market(reference, *amounts, availability="21"):
    prices = (tag("Price", PriceAmount=amount) for amount in amounts)
    detail = tag("SupplyDetail", *prices, ProductAvailability=availability) if amounts else ""
    return tag("ProductSupply", detail, MarketReference=reference)


@pytest.mark.parametrize("in_one_file", [False, True])
@pytest.mark.parametrize(
    ("updates", "amounts", "availability"),
    [
        ([market("us", 9, availability="31")], [1, 2, 9, 4], "21"),
        ([market("uk", 9, availability="31")], [9, 3, 4], "31"),
        ([market("us", 8), market("au", 7), market("us", 9)], [1, 2, 9, 4, 7], "21"),
        ([market("uk") + market("eu")], [3], "21"),
        ([market("us", 9), supply("5"), market("eu", 6)], [5, 6], "21"),
    ],
    ids=range(5),
)
def test_an_update_of_one_market_leaves_the_others(db, updates, amounts, availability, in_one_file):
    db.create(f"{TABLE}, availability text")
    markets = market("uk", 1, 2), market("us", 3), market("eu", 4)
    records = [product(A, tag("DescriptiveDetail", title("Emma")), *markets)]
    records += [product(A, update, notification="04") for update in updates]
    for some in [records] if in_one_file else [[each] for each in records]:
        db.load(message(*some, release="3.1", short=in_one_file))
    assert db.rows("jsonb_path_query_array(prices, '$[*].amount'), availability") == [(amounts, availability)]


@pytest.mark.parametrize("short", [False, True])
def test_a_price_has_its_dates_and_its_own_territory_or_its_markets(db, short):
    def price(*more, **dates):
        return tag("Price", *more, *(tag("PriceDate", PriceDateRole=role[1:], Date=day) for role, day in dates.items()))

    world = tag("Market", tag("Territory", RegionsIncluded="WORLD", CountriesExcluded="US"))
    prices = price(_15="20270131"), price(tag("Territory", CountriesIncluded="IE"), _24="2027020120270228")
    db.create("isbn text primary key, prices jsonb")
    db.load(message(product(A, tag("ProductSupply", world, tag("SupplyDetail", *prices))), short=short))
    names = ["valid_from", "valid_until", "countries", "regions", "countries_excluded"]
    assert [[each[name] for name in names] for each in db.one("select prices from t")] == [
        [None, "2027-01-31", None, "WORLD", "US"],
        ["2027-02-01", "2027-02-28", "IE", None, None],
    ]


@pytest.mark.parametrize("mark", ["", ", _deleted_at timestamptz"])
def test_a_deletion_removes_or_marks_its_product_until_it_returns(db, mark):
    db.create(TABLE + mark)
    live = f"select title from t {'where _deleted_at is null' * bool(mark)} order by 1"
    db.load(message(book(A, "Emma"), book(B, "Odes")))
    receipt = db.load(message(product(A, notification="05"), product(C, notification="05")))
    assert (counts(receipt), db.run(live)) == ({"updated": 1, "unchanged": 1, "deleted": 1}, [("Odes",)])
    db.load(message(book(A, "Emma")))
    assert db.run(live) == [("Emma",), ("Odes",)]


BOMB = "".join(f'<!ENTITY e{n} "{f"&e{n - 1};" * 10}">' for n in range(1, 12))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (f'<!DOCTYPE ONIXMessage SYSTEM "onix.dtd"><ONIXMessage>{book(A, "&eacute;")}</ONIXMessage>', "is ONIX 2.1"),
        (message(book(A, "&e11;"), prologue=f'<!DOCTYPE ONIXMessage [<!ENTITY e0 "ha">{BOMB}]>'), "entities"),
        (message(book(A, "&e;"), prologue='<!DOCTYPE ONIXMessage [<!ENTITY e SYSTEM "secret.txt">]>'), "entities"),
        (message(book(A, "Emma"))[:-5], "cut short"),
    ],
    ids=lambda value: value[:12],
)
def test_a_refusal_names_its_cause(db, content, cause):
    db.create(TABLE)
    assert cause in db.refusal(content).headline


@pytest.mark.parametrize(
    "xhtml",
    [
        "One<p>Two</p>",
        "<h1>One</h1>Two",
        "<ul><li>One<ul><li>Two</li></ul></li></ul>",
        "<dl><dt>One</dt><dd>Two</dd></dl>",
        "<table><tr><td>One</td><td>Two</td></tr></table>",
        "<b>O</b>ne<br/><blockquote>Two</blockquote>",
    ],
)
def test_the_blocks_of_a_description_do_not_run_together(db, xhtml):
    db.create("isbn text primary key, description text")
    db.load(message(product(A, tag("CollateralDetail", tag("TextContent", TextType="03", Text=xhtml)))))
    assert db.rows() == [(A, "One\nTwo")]


def test_markup_within_a_title_loses_none_of_its_words(db):
    db.create("isbn text primary key, title text")
    db.load(message(book(A, "On <i>Emma</i> again")))
    assert db.rows() == [(A, "On Emma again")]
