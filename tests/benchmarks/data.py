"""Seeded inputs for the benchmarks."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bookshop_local.standin.shop import books
from tests.support import onix

ORDERS = """
    order_id text primary key, customer_id bigint, region text, order_date date, isbn text, title text,
    quantity integer, unit_price numeric(10, 2), status text, updated_at timestamptz
"""
CUSTOMERS = """
    customer_id bigint primary key, name text, email text, address text, postcode text, country text, born_on date,
    is_member boolean, takes_mail boolean, points integer, visits integer, balance numeric(10, 2), score float8,
    note text, joined_at timestamptz, updated_at timestamptz
"""
START = int(datetime(2025, 1, 1, tzinfo=UTC).timestamp())
YEAR = 365 * 86_400


def text(numbers):
    return pa.array(numbers).cast(pa.string())


def orders(count, *, first=0, changed_share=0.0):
    """Ten columns, with a text key. Orders are in the order of their keys, as an export gives them."""
    chance = np.random.default_rng(first)
    catalogue = books()
    book = chance.integers(len(catalogue), size=count)
    seconds = START + chance.integers(YEAR, size=count)
    buyers, regions, quantities = (chance.integers(low, high, size=count) for low, high in ((1, 10**6), (0, 3), (1, 5)))
    changed = chance.random(count) < changed_share
    return pa.table(
        {
            "order_id": pc.binary_join_element_wise(
                "ORD", pc.ascii_lpad(text(np.arange(first, first + count)), 9, "0"), "-"
            ),
            "customer_id": buyers,
            "region": pa.array(["eu", "us", "apac"]).take(regions),
            "order_date": pa.array((seconds // 86_400).astype(np.int32), pa.date32()),
            "isbn": pa.array([each.isbn for each in catalogue]).take(book),
            "title": pa.array([each.title for each in catalogue]).take(book),
            "quantity": quantities.astype(np.int32),
            "unit_price": pa.array([each.price for each in catalogue], pa.decimal128(10, 2)).take(book),
            "status": pa.array(["shipped", "cancelled"]).take(changed.astype(np.int8)),
            "updated_at": pa.array(seconds + changed * 3_600, pa.timestamp("s", "UTC")),
        }
    )


def customers(count, *, changed_share=0.0):
    """Sixteen columns, with a number for a key. They are in no order, and have accents, quotes and empty cells."""
    chance = np.random.default_rng(0)
    ids, seconds = chance.permutation(count) + 1, START + chance.integers(YEAR, size=count)

    def one_of(*choices):
        return pa.array(choices).take(chance.integers(len(choices), size=count))

    def numbers(below, empty_share=0.0):
        return pa.array(chance.integers(below, size=count, dtype=np.int32), mask=chance.random(count) < empty_share)

    joined = pc.binary_join_element_wise
    columns = {
        "customer_id": ids,
        "name": joined(one_of("Zoë", "Ann", "José", "Li", "Søren"), one_of("O'Neill", "Müller", "Smith", "Nowak"), " "),
        "email": joined("reader", text(ids), "@example.com", ""),
        "address": joined(text(numbers(300)), one_of("High Street, Leeds", "Rue d'Été, Lyon", "Ring, Wien"), " "),
        "postcode": joined(one_of("LS", "F-", "A-"), text(numbers(99_999, 0.1)), ""),
        "country": one_of("GB", "FR", "AT"),
        "born_on": numbers(13_000, 0.4).cast(pa.date32()),
        "is_member": one_of(True, False),
        "takes_mail": one_of(True, False, None),
        "points": numbers(5_000),
        "visits": numbers(200, 0.2),
        "balance": joined(text(numbers(400)), one_of("00", "50", "99"), "."),
        "score": chance.integers(1_000, size=count) / 8,
        "note": one_of(*[None] * 8, 'Asks for "signed" copies', "Collects on Saturdays, after ten"),
        "joined_at": pa.array(seconds - YEAR, pa.timestamp("s", "UTC")),
    }
    changed = chance.random(count) < changed_share
    columns["points"] = columns["points"].to_numpy() + 10 * changed
    return pa.table(columns | {"updated_at": pa.array(seconds + changed * 3_600, pa.timestamp("s", "UTC"))})


@dataclass(frozen=True)
class Layout:
    """A table on which peers are compared. Its first column is its key."""

    name: str
    columns: str
    rows: Callable[..., pa.Table]


OF_ORDERS, OF_CUSTOMERS = Layout("orders", ORDERS, orders), Layout("customers", CUSTOMERS, customers)


def as_csv(table, *, separator=",", header=True):
    """Quoted only where a cell needs it, as spreadsheets and databases write it."""
    cells = []
    for column in table.columns:
        spelt = column.combine_chunks().cast(pa.string()).fill_null("")
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(spelt, '"', '""'), '"', "")
        cells.append(pc.if_else(pc.match_substring_regex(spelt, f'["\n{separator}]'), quoted, spelt))
    lines = pc.binary_join_element_wise(*cells, separator).to_pylist()
    return "\n".join([separator.join(table.column_names)] * header + lines + [""]).encode()


def as_fixed_width(table, widths):
    cells = [pc.utf8_rpad(table[name].combine_chunks().cast(pa.string()), width) for name, width in widths.items()]
    return "\n".join([*pc.binary_join_element_wise(*cells, "").to_pylist(), ""]).encode()


def messy(table):
    """With decimal commas and hyphenated ISBNs, of which one in a hundred is mistyped."""
    isbn = table["isbn"].combine_chunks()
    mistyped = np.random.default_rng(1).random(len(table)) < 0.01
    isbn = pc.if_else(mistyped, "9781000000000", isbn)
    for position in (12, 8, 4, 3):
        isbn = pc.binary_replace_slice(isbn, position, position, "-")
    price = pc.replace_substring(table["unit_price"].cast(pa.string()), ".", ",")
    return table.set_column(4, "isbn", isbn).set_column(7, "unit_price", price)


def as_workbook(table):
    import openpyxl

    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet()
    sheet.append(table.column_names)
    for row in table.set_column(9, "updated_at", table["updated_at"].cast(pa.timestamp("s"))).to_pylist():
        sheet.append(list(row.values()))
    workbook.save(content := io.BytesIO())
    return content.getvalue()


def onix_message(count):
    """Products as a publisher sends them: several contributors, subjects and markets, and much that no table takes."""
    people = [
        onix.tag(
            "Contributor", SequenceNumber=n, ContributorRole="A01", PersonName="NAME", BiographicalNote="Lorem " * 40
        )
        for n in (1, 2)
    ]
    subjects = [onix.tag("Subject", SubjectSchemeIdentifier="93", SubjectCode=f"FB{n}") for n in range(4)]
    sizes = [onix.tag("Measure", MeasureType=f"0{n}", Measurement=197, MeasureUnitCode="mm") for n in range(4)]
    texts = [
        onix.tag("TextContent", TextType=f"0{n}", ContentAudience="00", Text="Lorem ipsum " * 40) for n in (2, 3, 6)
    ]
    link = onix.tag("ResourceVersion", ResourceForm="01", ResourceLink="https://example.com/covers/NUMBER.jpg")
    covers = [onix.tag("SupportingResource", link, ResourceContentType="01", ResourceMode="03")] * 3
    other = onix.tag("ProductIdentifier", ProductIDType="15", IDValue="9780306406157")
    product = onix.product(
        "NUMBER",
        onix.tag("DescriptiveDetail", *sizes, onix.title("TITLE NUMBER"), *people, *subjects, ProductForm="BC"),
        onix.tag("CollateralDetail", *texts, *covers),
        onix.tag("PublishingDetail", onix.tag("PublishingDate", PublishingDateRole="01", Date="20260131")),
        onix.tag("RelatedMaterial", *[onix.tag("RelatedProduct", other, ProductRelationCode="06")] * 3),
        *(onix.supply("7.99", CurrencyCode=currency) for currency in ("GBP", "EUR", "USD")),
    )
    return onix.message(*(product.replace("NUMBER", f"978{number:010d}") for number in range(count))).encode()
