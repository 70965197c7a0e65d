"""No file is at a dead end: the remedy of each refusal that it can meet leads to the right table."""

import gzip
import re
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from unittest.mock import patch

import pyarrow as pa
import pytest
from python_calamine import PasswordError

from bookshop_ingest.common import limits
from bookshop_ingest.common.options import PgpKeys
from bookshop_ingest.sources.files import parquet, unpacking
from tests.support import onix
from tests.support.files import as_csv, as_ods, as_parquet, as_xlsx, as_zip
from tests.support.pgp import PASSPHRASE
from tests.support.refusals import every_refusal_met, modules

TABLE = "sku text, qty numeric, title text"
KEYED = "sku text primary key, qty numeric, title text"
HEADER, ROW = ("sku", "qty"), ("a", 1)
CSV = "sku,qty\na,1\n"
JSON = '{"sku": "a", "qty": 1}\n'
SALES = [("a", 10.25), ("b", 5.5), ("c", 3.125)]
LONG = [(f"b{n:03}", n % 17 + 0.25) for n in range(400)]
LONG_SUM = sum(qty for _, qty in LONG)
ISBN = "9780306406157"
BOOKS = "isbn text primary key, title text, _extra jsonb"
ONIX = onix.message(onix.book(ISBN, "Emma"))
ONIX_CASE = {"table": BOOKS, "shown": "isbn, title", "rows": [(ISBN, "Emma")]}


@dataclass
class Case:
    """A file that is refused, and what its refusal says to do.

    :param says: a pattern for the cause and the remedy, as the refusal gives them
    :param then: the options to pass, each of which the refusal must name
    :param resent: the file as its sender corrects it
    :param sql: a change to the table
    :param earlier: a file that has loaded before under the same name
    :param patches: these stand in for what would be slow to build, such as a file past a limit
    """

    says: str
    content: str | bytes
    then: Mapping = field(default_factory=dict)
    resent: str | bytes | None = None
    sql: str | None = None
    options: Mapping = field(default_factory=dict)
    table: str = TABLE
    name: str = "file"
    earlier: str | None = None
    shown: str = "sku, qty"
    rows: list = field(default_factory=lambda: [ROW])
    patches: tuple = ()

    def follow(self, db):
        db.reset()
        db.create(self.table)
        if self.earlier:
            db.load(self.earlier, name=self.name, **self.options)
        path = db.write(self.content, self.name)
        with ExitStack() as patched:
            for each in self.patches:
                patched.enter_context(each)
            said = str(db.refusal(path, **self.options))
        assert re.search(self.says, said, re.DOTALL), said
        names = ["PGP" if name == "pgp_keys" else f"{name}=" for name in self.then]
        assert all(name in said for name in names) or "pattern" in self.then, said
        if self.sql:
            db.run(self.sql)
        db.load(path if self.resent is None else db.write(self.resent, self.name), **{**self.options, **self.then})
        assert db.rows(self.shown) == self.rows


def resend(says, content, resent=CSV, **more):
    return Case(says, content, resent=resent, **more)


def limit(name, value):
    return {"patches": (patch.object(limits, name, value),)}


def reader_of(**record):
    return lambda file: [{"sku": "a", "qty": 1} | record]


def merged(area):
    return lambda workbook: workbook.active.merge_cells(area)


def sales(*last):
    return as_csv([HEADER, *SALES, *last])


def encrypted_zip():
    content = bytearray(as_zip({"a.csv": CSV}))
    content[content.index(b"PK\x01\x02") + 8] |= 1
    return bytes(content)


def formats():
    own = {"reader": reader_of()}
    yield Case("is empty.*allow_empty", "", {"allow_empty": True}, rows=[])
    yield Case("is empty", "", {"allow_empty": True}, options={"widths": {"sku": 1}}, rows=[])
    yield resend("is empty; ask for the file again", as_xlsx([]))
    yield Case("is a PDF", "%PDF-1.7", own)
    yield Case("is XML, but not ONIX", "<books><book/></books>", own)
    yield resend("error page.*again", "<html><body>Sorry</body></html>")
    yield resend("JSON with a comment.*without", f"// Stock\n{JSON}", JSON)
    yield resend("not whole JSON.*again", f"[\n{JSON}", f"[\n{JSON}]")
    yield resend("not one whole JSON record.*again", JSON + JSON + '{"sku"', JSON)
    yield Case("2 lists of records", f'{{\n"old": [{JSON}], "new": [{JSON}]}}', own)
    yield resend("nested.*flatten", '{"sku": ' + "[" * 200 + "]" * 200 + "}", JSON)
    yield resend("fields; nest", JSON, '{"sku": "a"}', rows=[("a", None)], **limit("COLUMNS", 1))
    yield resend(
        "cannot be read.*again",
        "sku",
        "a",
        options={"reader": lambda file: [{"sku": "a", "qty": 1 / (file.read() == b"a")}]},
    )
    for value, says in ((b"x", "have them sent as text"), (object(), "convert it first")):
        yield Case(says, CSV, options={"reader": once(reader_of(title=[value]), reader_of())})
    yield resend("cut-off Parquet.*again", as_parquet([HEADER, ROW])[:-9], as_parquet([HEADER, ROW]))
    yield Case(
        "bytes that are not text", as_parquet([(*HEADER, "title"), (*ROW, b"\xff")]), {"columns": {"title": None}}
    )
    endless = pa.array([[2**62]], pa.list_(pa.timestamp("ms")))
    yield resend("have it flattened", as_parquet(pa.table({"sku": ["a"], "title": endless})))
    yield Case("no control row; leave out", JSON, {"control_row": None}, options={"control_row": ["TRL"]})

    yield resend("ONIX 2.1.*ask for ONIX 3", onix.message(release="2.1"), ONIX, **ONIX_CASE)
    yield resend("not whole XML.*again", ONIX[:-20], ONIX, **ONIX_CASE)
    entity = '<!DOCTYPE ONIXMessage [<!ENTITY e "Emma">]>'
    yield resend("entities.*plain UTF-8", onix.message(onix.book(ISBN, "&e;"), prologue=entity), ONIX, **ONIX_CASE)
    market = onix.supply("8.99").replace("<ProductSupply>", "<ProductSupply><MarketReference>UK</MarketReference>")
    update = onix.message(onix.book(ISBN, "Emma"), onix.product(ISBN, market, notification="04"))
    yield Case("add the column `prices jsonb`", update, sql="alter table t add prices jsonb", **ONIX_CASE)

    too_long = "longer than the limit.*huge value"
    yield resend(too_long, ONIX, ONIX, **ONIX_CASE, **limit("ROW_BYTES", 99))
    huge = "x" * 300
    for content, options in [
        (f"sku,qty\n{huge},1\n", {}),
        (f'sku,qty\n"{"x" * 90}\n{"x" * 90}",1\n', {}),
        (f"sku,qty\n{huge * 9}", {"batch_rows": 1}),
        ("sku,qty\n" + "x\\\n" * 300, {"escape": "\\", "batch_rows": 1}),
        (f'{JSON}{JSON}{{"sku": "{huge}"}}\n', {}),
        (f'[\n{JSON},{{"sku": "{huge}', {}),
        (f'{{\n"sku": "{huge}", "lines": [1]}}', {}),
        (f'{{\n"sku": "a", "title": {[1] * 99}}}', {}),
        (as_xlsx([HEADER, (huge, 1)]), {}),
        (as_parquet([HEADER, (huge, 1)]), {}),
    ]:
        yield resend(too_long, content, options=options, **limit("ROW_BYTES", 99))
    measuring_each_row = (patch.object(limits, "ROW_BYTES", 99), patch.object(parquet, "_WIDEST_BATCH_BYTES", 0))
    yield resend(too_long, as_parquet([HEADER, (huge, 1), *[ROW] * 99]), patches=measuring_each_row)
    yield resend("is empty; ask for the file again", as_parquet(pa.table({})))


def once(first, afterwards):
    """A reader that is mended after its first load."""
    readers = iter([first])
    return lambda file: next(readers, afterwards)(file)


def texts():
    yield Case("is not utf-8", "sku,qty,title\na,1,é\n".encode("cp1252"), {"encoding": "cp1252"})
    yield Case("is not utf-16", CSV.encode("utf-16-le"), {"encoding": "utf-16-le"}, options={"encoding": "utf-16"})
    yield Case("UTF-16 with no byte order mark", CSV.encode("utf-16-le"), {"encoding": "utf-16-le"})
    yield resend("Unicode reserves.*again", "sku¦qty\n\ufdd0¦1\n", "sku¦qty\na¦1\n", options={"separator": "¦"})
    yield Case("seems to have the separator", "sku~qty\na~1\n", {"separator": "~"})
    yield Case("seems to have the quote", "'sku','qty'\n'a',1\n", {"quote": "'"})
    yield Case("fixed widths", "a     1\n", {"widths": {"sku": 3, "qty": 4}})
    yield Case(
        "longer than widths",
        "a1  \n",
        {"widths": {"sku": 1, "qty": 1, "filler": 2}},
        options={"widths": {"sku": 1, "qty": 1}},
    )
    yield Case(
        "shorter than widths", "a1\n", {"short_rows": True}, options={"widths": {"sku": 1, "qty": 1, "title": 2}}
    )
    yield Case("never closed", 'sku,qty,title\na,1,"b\n', {"quoting": False})
    yield Case("never closed", 'sku,qty,title\na,1,"12\\""\n', {"escape": "\\"})
    yield Case("stray quote", 'sku,qty,title\na,1,"The \\"Best\\" Year"\n', {"escape": "\\"})
    yield Case("fewer cells", "sku,qty,title\na,1\n", {"short_rows": True})
    yield resend("more cells.*correct the source", "sku,qty\na,1,2\n")
    yield Case("look like whole rows", 'sku,qty,title\na,1,"x\nb,2,y"\n', {"quoting": False}, rows=[ROW, ("b", 2)])


def headers():
    yield Case("names a column", "a,1\n", {"header": HEADER})
    yield Case("names a column", "Code,Copies\na,1\n", {"columns": {"Code": "sku", "Copies": "qty"}})
    yield Case("names no column", '{"Code": "a", "n": 1}', {"columns": {"Code": "sku", "n": "qty"}})
    yield resend("missing line ends", "sku,qty,a,1\n", **limit("COLUMNS", 3))
    yield resend("both headed.*remove one", "sku,qty,qty\na,1,2\n")
    yield Case("both name the column", "sku,qty,Qty\na,1,2\n", {"columns": {"qty": "qty", "Qty": None}})
    yield Case("header of two rows", "sku,Stock\nCode,qty\na,1\n", {"header": HEADER, "ignore_rows": ["sku", "Code"]})
    yield resend("is another.*file of its own", "sku,qty\nb,2\nsku,qty,title\na,1,x\n")
    yield resend("other columns than the first.*file of its own", "sku,qty,title\na,1,x\nsku,qty,more\nb,2,y\n")
    yield Case("lacks sku, which", "Code,qty\na,1\n", {"columns": {"Code": "sku"}}, table=KEYED)
    yield Case("a name like it", "sku,qty,titel\na,1,x\n", {"columns": {"titel": "title"}})
    yield Case(
        "has always had", "sku,Units\na,1\n", {"columns": {"Units": "qty"}}, table=KEYED, earlier="sku,qty\na,5\n"
    )
    yield Case("maps to", CSV, {"columns": None}, options={"columns": {"qty": "copies"}})
    yield Case("replace_by= names", CSV, {"replace_by": "sku"}, options={"replace_by": "day"})
    yield Case(
        "lacks title, which replace_by", CSV, {"pattern": "{title}.csv"}, name="x.csv", options={"replace_by": "title"}
    )
    yield Case("is not a column", CSV, {"version_column": "qty"}, table=KEYED, options={"version_column": "v"})
    yield Case(
        "which is text", "sku,qty,updated_at\na,1,x\n", {"version_column": False}, table=f"{KEYED}, updated_at text"
    )
    yield Case("no primary key.*add one", CSV, sql="alter table t add primary key (sku)", options={"snapshot": True})

    flagged, right = "sku,qty,state\na,1,live\nb,2,gone\n", {"deleted_path": "state == 'gone'"}
    for says, path in [
        ("no column that", "status"),
        ("neither true nor", "state"),
        ("not a JMESPath;", "state =="),
        ("fits the data", "abs(state)"),
    ]:
        yield Case(says, flagged, right, table=KEYED, options={"deleted_path": path})
    yield Case("of its own kind", flagged, right, table=KEYED, options={"deleted_path": "state == `true`"})
    yield Case("name one of", CSV, {"personal": ["title"]}, options={"personal": ["titel"]})
    doubled = f"{TABLE}, twice numeric generated always as (2 * qty) stored"
    yield Case("leave it out", CSV, {"personal": ["qty"]}, table=doubled, options={"personal": ["qty", "twice"]})
    yield Case(
        "let the column be null",
        CSV,
        sql="alter table t alter address drop not null",
        table=f"{TABLE}, address inet not null default '::1'",
        options={"personal": ["address"]},
    )


def packing():
    both = as_zip({"a.csv": CSV, "b.csv": "sku,qty\nb,2\n"})
    yield Case("2 files that fit", both, {"member": "a.csv"})
    yield Case("no file that matches", both, {"member": "a*"}, options={"member": "c*"})
    yield Case("none of its 2 files", as_zip({"a.csv": "a,1\n", "b.txt": "Hello"}), {"member": "a.csv"}, resent=both)
    yield Case("seems to carry on", as_xlsx([HEADER, ROW], [("b", 2), ("c", 5)]), {"sheet": "Sheet1"})
    yield resend("empty zip.*again", as_zip({}))
    yield resend("damaged or cut short.*again", gzip.compress(CSV.encode())[:-9])
    yield resend("ask for a plain zip", encrypted_zip(), as_zip({"a.csv": CSV}))
    yield resend("ask for fewer", both, as_zip({"a.csv": CSV}), **limit("ZIP_MEMBERS", 1))
    yield resend("ask for it unpacked", gzip.compress(as_zip({"a.csv": CSV})), **limit("PACKING_LAYERS", 1))
    no_room = (patch.object(limits, "UNPACKING_RATIO", 0), patch.object(unpacking, "_ALWAYS_ALLOWED_BYTES", 99))
    yield resend("packed only once", gzip.compress(f"{CSV}{' ' * 999}".encode()), patches=no_room)

    book = as_xlsx([HEADER, ROW])
    yield Case("has no sheet 'Stock'", book, {"sheet": "Sheet1"}, options={"sheet": "Stock"})
    yield resend("for a workbook; ask for CSV", book, **limit("WORKBOOK_BYTES", 9))
    yield resend(
        "clear stray cells", as_xlsx([HEADER, ROW], edit=lambda book: book.active.cell(999_999, 99, "x")), book
    )
    out_of_memory = patch("bookshop_ingest.sources.files.workbook.trial._TRIAL", "raise MemoryError")
    yield resend("to open.*ask for CSV", as_ods([HEADER, ROW]), patches=(out_of_memory,))
    yield resend("damaged workbook.*again", as_zip({"xl/workbook.xml": "<"}), book)
    locked = patch(
        "bookshop_ingest.sources.files.workbook.book.CalamineWorkbook", **{"from_filelike.side_effect": PasswordError}
    )
    yield resend("password.*without one", book, book, patches=(locked,))
    yield resend("no saved result.*save it", as_xlsx([HEADER, ("a", "=1")]), book)
    yield resend("merged.*unmerged", as_xlsx([HEADER, ROW, ("b", None)], edit=merged("B2:B3")), book)


def names():
    dated = {"table": f"{TABLE}, day date", "shown": "sku, day::text"}
    yield Case(
        "several ways; spell out",
        "qty\n1\n",
        {"pattern": "{sku}_b_{title}"},
        name="a_b_c",
        options={"pattern": "{sku}_{title}"},
    )
    yield Case(r"another sku.*put \* for", CSV, {"pattern": "*"}, name="b", options={"pattern": "{sku}"})
    yield Case(
        "keep it in one", as_xlsx([HEADER, ROW]), {"pattern": "*"}, options={"pattern": "{title}", "sheet": "{title}"}
    )
    yield Case(
        "a month or a day",
        CSV,
        {"date_order": "dmy"},
        name="201012",
        options={"pattern": "{day}"},
        rows=[("a", "2012-10-20")],
        **dated,
    )
    yield Case("two ways", "sku,day\na,03/04/2026\n", {"date_order": "dmy"}, rows=[("a", "2026-04-03")], **dated)


def values():
    implied = {"implied_decimals": {"qty": 2}}
    yield Case("two ways", "sku;qty\na;1.000\n", {"decimal": "."})
    yield Case("another way", "sku;qty\na;1.0\nb;2,5\n", {"decimal": "."}, options={"max_rejected": 1})
    yield resend("mixes currencies.*plain numbers", "sku,qty\na,£1\nb,€2\n")
    yield Case("stands for no value", "sku,qty\na,n/a\n", {"null_values": ["n/a"]}, rows=[("a", None)])
    yield Case("is not a number", CSV + "b,many\n", {"max_rejected": 1})
    yield Case("has a decimal mark", "sku,qty\na,1.00\n", {"implied_decimals": None}, options=implied)
    yield Case("no column of numbers", "sku,qty\na,100\n", implied, options={"implied_decimals": {"sku": 2}})
    yield Case("from 0 to", "sku,qty\na,100\n", implied, options={"implied_decimals": {"qty": -2}})
    yield Case(
        "The default of",
        JSON,
        sql="alter table t alter day set default '2026-01-01'",
        table=f"{TABLE}, day date default '0044-03-15 BC'",
    )
    lines = {"table": KEYED, "options": {"children": {"lines.data": "lines"}}}
    lines["table"] += "); create table lines (sku text references t, n integer"
    order = '{"sku": "a", "qty": 1, "lines": {"data": [{"n": 1}], "has_more": %s}}'
    yield resend("ask for a longer list", order % "true", order % "false", **lines)


def totals():
    declared, as_sales = {"totals": True}, {"rows": SALES}
    yield Case("holds the sums", sales(("Summe", 18.875)), declared, **as_sales)
    yield Case("holds the sums", sales(("d", 18.875)), {"totals": False}, rows=[*SALES, ("d", 18.875)])
    yield Case("holds the sums", as_csv([HEADER, ("Summe", LONG_SUM), *LONG]), declared, rows=LONG)
    group = [*LONG, ("Summe", LONG_SUM)]
    yield Case("sum of all above it", as_csv([HEADER, *group, *group]), declared, rows=sorted(LONG * 2))
    yield Case("matches no column's sum", sales(("Total", 99)), {"ignore_rows": ["Total"]}, **as_sales)
    yield resend(
        "more rows than there are.*again", sales(("Summe", 99)), sales(("Summe", 18.875)), options=declared, **as_sales
    )
    yield Case("too small to tell", CSV + "Summe,1\n", {"ignore_rows": ["Summe"]}, options=declared)
    yield Case(
        "limit of 2 rows",
        sales(("Summe", 18.875)),
        {"totals": None, "ignore_rows": ["Summe"]},
        options=declared,
        **as_sales,
        **limit("ROWS_WITH_TOTALS", 2),
    )
    wide = {"table": f"{TABLE}, n integer", **as_sales}
    report = "sku,qty,n\na,10.25,1\nb,5.5,2\nc,3.125,5\n"
    yield Case("only some figures", f"{report}Total,18.875,99\n", {"ignore_rows": ["Total"]}, **wide)
    long_report = as_csv(
        [(*HEADER, "n"), *((*row, 1) for row in LONG[:99]), ("Summe", sum(qty for _, qty in LONG[:99]), 500)]
    )
    yield Case(
        "but not in n", long_report, {"ignore_rows": ["Summe"]}, options=declared, table=wide["table"], rows=LONG[:99]
    )
    yield Case("count of the rows", f"{report}TRL,,3\n", {"control_row": ["TRL", "", "{rows}"]}, **wide)
    yield Case("line of text", f"{report}End of report,,\n", {"ignore_rows": ["End of report"]}, **wide)

    trailer = {"control_row": ["TRL", "{qty}"]}
    yield resend("lacks the row.*again", CSV, CSV + "TRL,1\n", options=trailer)
    yield resend("does not agree.*again", CSV + "TRL,3\n", CSV + "TRL,1\n", options=trailer)
    yield Case("does not agree", sales(("Summe", 18.875), ("TRL", 18.875)), declared, options=trailer, **as_sales)
    yield Case("name one of its columns", CSV + "TRL,1\n", trailer, options={"control_row": ["TRL", "{amount}"]})
    yield Case("does not fit decimal", CSV + "TRL,1.0\n", {"decimal": "."}, options={**trailer, "decimal": ","})


def pgp(gpg):
    keys = PgpKeys(passphrase=PASSPHRASE, private_key=gpg.private_key())
    signed, message = replace(keys, signer_key=gpg.public_key()), gpg.encrypt(CSV, signer="bank")
    yield Case("pass pgp_conn_id=", message, {"pgp_keys": keys})
    yield Case("correct the password", message, {"pgp_keys": keys}, options={"pgp_keys": replace(keys, passphrase="x")})
    yield Case("no such key", message, {"pgp_keys": keys}, options={"pgp_keys": replace(keys, private_key="x")})
    yield resend("is not signed.*ask the sender", CSV, message, options={"pgp_keys": signed})
    old = gpg.encrypt(CSV, "--rfc2440", "--cipher-algo", "CAST5")
    yield resend("integrity protection", old, message, options={"pgp_keys": keys})
    yield Case(
        "needs GnuPG; install", message, options={"pgp_keys": keys}, patches=(patch("gnupg.GPG", side_effect=OSError),)
    )


def test_the_remedy_of_every_refusal_leads_to_the_right_table(db, gpg):
    stores = modules(*(f"sources/files/{name}.py" for name in ("ftp", "s3", "servers", "sftp", "stores")))
    failures = []
    with every_refusal_met(modules("sources/files/**/*.py", "cells/*.py", "contract/**/*.py") - stores):
        for case in (*formats(), *texts(), *headers(), *packing(), *names(), *values(), *totals(), *pgp(gpg)):
            try:
                case.follow(db)
            except (Exception, pytest.fail.Exception) as error:
                failures.append(f"{case.says}, for {case.content[:40]!r}: {error!r}")
        assert not failures, "\n".join(failures)
