"""A value is stored exactly or rejected."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from stdnum import isbn

from bookshop_ingest.cells.json_text import decode_json
from tests.support.database import counts
from tests.support.files import as_csv, as_parquet

REJECTED = object()


def column_of(values, separator=","):
    return as_csv([("id", "v"), *enumerate(values)], delimiter=separator)


def stored(db, kind, values, *, separator=",", **options):
    db.create(f"id integer primary key, v {kind}")
    db.load(column_of(values, separator), max_rejected=len(values), **options)
    found = dict(db.rows())
    return [found.get(number, REJECTED) for number in range(len(values))]


def utc(*parts):
    return datetime(*parts, tzinfo=UTC)


def rejected(*values):
    return dict.fromkeys(values, REJECTED)


CASES = {
    "integer": {
        **{"12.0": 12, "1.2e1": 12, "+1": 1, "-0": 0, "007": 7, " 5 ": 5, "": None},
        **{"2147483647": 2**31 - 1, "-2147483648": -(2**31), "1 000": 1000, "(4)": -4},
        **rejected("12.5", "2147483648", "0xFFFFFFFF", "NaN", "Infinity", "n/a", "#REF!", "1e999999", "1 2", "-", "١٢"),
    },
    "smallint": {"32767": 32767, **rejected("32768", "-32769")},
    "bigint": {"9007199254740993": 9007199254740993, "-9223372036854775808": -(2**63), **rejected(str(2**63))},
    "numeric(10, 2)": {
        **{"9.990": Decimal("9.99"), ".5": Decimal("0.5"), "-0.01": Decimal("-0.01"), "1e2": 100},
        **{"99999999.99": Decimal("99999999.99"), "$1,234.50": Decimal("1234.5"), "-$3": -3, "5.": 5},
        **rejected("9.999", "100000000", "1e-50", "9" * 39, "NaN", "inf", "12%", "1.2.3", "12,34,5.0", "."),
    },
    "numeric": {"0." + "1" * 60: Decimal("0." + "1" * 60), "9" * 50: Decimal("9" * 50), "-1e-3": Decimal("-0.001")},
    "numeric(3, -2)": {"12300": 12300, **rejected("12345")},
    "numeric(2, 2)": {"0.25": Decimal("0.25"), **rejected("1.25")},
    "float8": {
        "0.1": 0.1,
        "0.10000000000000001": 0.1,
        "1e300": 1e300,
        **rejected("9007199254740993", "1e999", "1e-999"),
    },
    "real": {"1.5": 1.5, **rejected("16777217", "1e39")},
    "boolean": {
        **dict.fromkeys(["true", "T", "Yes", "y", "1"], True),
        **dict.fromkeys(["FALSE", "f", "no", "N", "0"], False),
        **rejected("2", "maybe"),
    },
    "text": {text: text for text in ["NA", "Null", "None", r"\N", r"\.", "007", "1984", "a\nb", 'say "x"', "=1+1"]}
    | {"  padded\u00a0": "padded", "": None, "a\0b": "ab"},
    "varchar(3)": {"éàü": "éàü", **rejected("four")},
    "date": {
        **dict.fromkeys(
            ["2026-01-31", "2026/01/31", "31 Jan 2026", "January 31st, 2026", "31-Jan-26"], date(2026, 1, 31)
        ),
        **dict.fromkeys(["20260131", "2026-01-31 00:00:00", "Sat, 31 Jan 2026", "2026-1-31"], date(2026, 1, 31)),
        **rejected(
            "now", "today", "epoch", "infinity", "2026-02-30", "30/02/2026", "46053", "2026-01-31 10:00", "0000-01-01"
        ),
    },
    "timestamptz": {
        **dict.fromkeys(["2026-01-31T10:00:00Z", "2026-01-31 11:00+01:00", "2026-01-31 10:00"], utc(2026, 1, 31, 10)),
        **dict.fromkeys(
            ["31 Jan 2026 10:00 AM", "2026-01-31T05:00:00-0500", "2026-01-31 10:00:00 UTC"], utc(2026, 1, 31, 10)
        ),
        "2026-01-31T10:00:00.1234560Z": utc(2026, 1, 31, 10, 0, 0, 123456),
        "2026-01-31": utc(2026, 1, 31),
        "31 Jan 2026 12:30 am": utc(2026, 1, 31, 0, 30),
        **rejected("now", "2026-01-31 25:00", "2026-02-30T00:00:00Z", "2026-01-31 10:00 CET"),
    },
    "timestamp(0)": {"2026-01-31T11:00:00+01:00": datetime(2026, 1, 31, 10), **rejected("2026-01-31 10:00:00.5")},
    "time": {"9:05": time(9, 5), "11:59:59.5 pm": time(23, 59, 59, 500000), **rejected("now", "24:30")},
    "uuid": {"{A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11}": UUID("a0eebc999c0b4ef8bb6d6bb9bd380a11"), **rejected("a0ee")},
    "jsonb": {'{"a": [1]}': {"a": [1]}, '"a\\u0000b"': "ab", '"\\\\u0000"': "\\u0000", **rejected("{oops")},
    "integer[]": {"[1, null, 3.0]": [1, None, 3], "{4,5}": [4, 5], "[]": [], **rejected("[1.5]", "7", '["x"]')},
    "text[]": {'["a,b", "c\\"d", "NULL"]': ["a,b", 'c"d', "NULL"], '{x,"y z"}': ["x", "y z"]},
    "numeric(4, 2)[]": {"[1.25]": [Decimal("1.25")], **rejected("[1.255]")},
    "interval": {"2 days": timedelta(days=2)},
    "bookshop_meta.isbn": {
        **dict.fromkeys(["978-0-306-40615-7", "0-306-40615-2", "306406152", '="0306406152"'], "9780306406157"),
        **dict.fromkeys(["080442957x", "80442957X", "ISBN 080442957X"], "9780804429573"),
        "1000004": "9780001000001",
        "9791090636071": "9791090636071",
        "": None,
        **rejected(
            "9780306406158", "0306406153", "9.780306406157e+12", "9,78031E+12", "100005", "4006381333931", "n/a"
        ),
    },
}


@pytest.mark.parametrize("kind", CASES)
@pytest.mark.parametrize("batch_rows", [1, 5_000])
def test_each_spelling_is_stored_exactly_or_rejected(db, kind, batch_rows):
    values = list(CASES[kind])
    assert dict(zip(values, stored(db, kind, values, batch_rows=batch_rows), strict=True)) == CASES[kind]


@pytest.mark.parametrize("kind", ["integer", "numeric(10, 2)", "date", "timestamptz", "bookshop_meta.isbn"])
def test_a_value_alone_gives_what_it_gives_among_others(db, kind):
    """Alone, a value may take a check's quick way."""
    db.create(f"id integer primary key, v {kind}")
    for number, value in enumerate(CASES[kind]):
        db.load_records([{"id": number, "v": value}], max_rejected=1)
    found = dict(db.rows())
    assert {value: found.get(number, REJECTED) for number, value in enumerate(CASES[kind])} == CASES[kind]


@pytest.mark.parametrize(
    ("values", "separator", "expected"),
    [
        (["12,50", "1.234,50", "1 234,50", "1.250", "3"], ";", ["12.5", "1234.5", "1234.5", "1250", "3"]),
        (["1,234.50", "1,250"], ",", ["1234.5", "1250"]),
        (["1.250"], ",", ["1.25"]),
        (["1.250", "0.5"], ";", ["1.25", "0.5"]),
        (["0,250"], ",", ["0.25"]),
        (["12,50 €", "1.000,00 €"], ";", ["12.5", "1000"]),
        (["1'234.50"], ";", ["1234.5"]),
    ],
)
def test_a_columns_decimal_mark_follows_from_its_values(db, values, separator, expected):
    assert stored(db, "numeric(10, 3)", values, separator=separator) == list(map(Decimal, expected))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["03/04/2026", "31/01/2026"], date(2026, 4, 3)),
        (["03/04/26", "1/31/26"], date(2026, 3, 4)),
        (["03.04.2026", "31.01.2026"], date(2026, 4, 3)),
        (["01/01/2026", "2026-03-04"], date(2026, 1, 1)),
    ],
)
def test_a_columns_date_order_follows_from_its_values(db, values, expected):
    assert stored(db, "date", values)[0] == expected


@pytest.mark.parametrize(
    ("kind", "values", "separator", "option"),
    [
        ("numeric(10, 2)", ["1,250"], ",", "decimal="),
        ("integer", ["1,250"], ",", "decimal="),
        ("numeric(10, 2)", ["1.250"], ";", "decimal="),
        ("numeric(10, 2)", ["12.50", "12,50"], ";", "decimal="),
        ("numeric(10, 2)", ["$1", "€2"], ",", "currencies"),
        ("date", ["03/04/2026"], ",", "date_order="),
        ("date", ["26-01-31"], ",", "date_order="),
        ("timestamptz", ["31/01/2026 10:00", "01/31/2026 10:00"], ",", "date_order="),
    ],
)
def test_a_doubtful_or_mixed_column_is_refused(db, kind, values, separator, option):
    db.create(f"id integer primary key, v {kind}")
    headline = db.refusal(column_of(values, separator), max_rejected=10).headline
    assert option in headline
    assert not any(value in headline for value in values)


def test_an_option_settles_a_doubt_and_rejects_the_other_way(db):
    assert stored(db, "numeric(10, 2)", ["1,250", "12.50"], decimal=",") == [Decimal("1.25"), REJECTED]
    assert stored(db, "date", ["03/04/2026", "31/01/2026"], date_order="mdy") == [date(2026, 3, 4), REJECTED]
    assert stored(db, "date", ["26/01/31"], date_order="ymd") == [date(2026, 1, 31)]


def test_a_refusal_names_every_doubtful_column(db):
    db.create("price numeric, day date")
    refusal = db.refusal('price,day\n"1,250",03/04/2026\n')
    assert "decimal= and date_order=" in refusal.headline
    assert len(refusal.details) == 2


@pytest.mark.parametrize("batch_rows", [10, 300, 50_000])
def test_the_size_of_a_batch_never_settles_a_convention(db, batch_rows):
    padding = "x" * 40
    db.create("id integer primary key, day date, price numeric, note text")
    rows = [(n, "03/04/2026", "1.250", padding) for n in range(9_000)] + [(9_000, "01/31/2026", "12,50", "")]
    db.load(as_csv([("id", "day", "price", "note"), *rows]), batch_rows=batch_rows)
    assert db.run("select distinct day, price from t where id < 9000") == [(date(2026, 3, 4), 1250)]

    late = [(n, "1.250", padding) for n in range(10_001)] + [(10_001, "12,50", "")]
    assert "row 10003" in db.refusal(as_csv([("id", "price", "note"), *late]), batch_rows=batch_rows).headline


def test_a_time_without_a_zone_is_in_the_loads_zone(db):
    values = ["2026-01-31 10:00:00", "2040-07-01 12:00:00", "2026-03-29 02:30:00", "2026-10-25 02:30:00"]
    expected = [utc(2026, 1, 31, 9), utc(2040, 7, 1, 10), REJECTED, REJECTED]
    assert stored(db, "timestamptz", values, timezone="Europe/Berlin") == expected
    assert stored(db, "timestamptz", [*values, "2026-01-31 10:00Z"], timezone="Europe/Berlin")[:4] == expected
    assert stored(db, "timestamp", ["2026-01-31T10:00:00Z"], timezone="Europe/Berlin") == [datetime(2026, 1, 31, 11)]


def test_null_values_declares_a_partners_markers(db):
    assert stored(db, "integer", ["n/a", "N/A", "-", "1"], null_values=["n/a", "-"]) == [None, None, None, 1]


def test_json_numbers_never_pass_through_a_float(db):
    db.create("id bigint primary key, price numeric, doc jsonb, label text")
    db.load_records(
        [decode_json('{"id": 9007199254740993, "price": 1.250, "doc": {"n": 0.10000000000000000001}, "label": 0.1}')]
    )
    assert db.rows("id, price, doc ->> 'n', label") == [
        (9007199254740993, Decimal("1.25"), "0.10000000000000000001", "0.1")
    ]


def test_nested_values_go_to_jsonb_or_arrays_or_are_lifted_out(db):
    db.create("id integer primary key, customer_id integer, tags text[], doc jsonb, note text")
    records = [
        {"id": 1, "customer": {"id": 7}, "tags": ["a", "b"], "doc": {"deep": ["x\0y"]}, "note": " kept "},
        {"id": 2, "doc": '{"a string": true}'},
        {"id": 3, "note": {"an": "object"}},
    ]
    receipt = db.load_records(records, columns={"customer.id": "customer_id"}, max_rejected=1)
    assert db.rows() == [(1, 7, ["a", "b"], {"deep": ["xy"]}, " kept "), (2, None, None, '{"a string": true}', None)]
    assert counts(receipt) == {"inserted": 2, "rejected": 1}
    assert "doc: NUL characters were removed" in receipt.notes


@settings(max_examples=25)
@given(st.lists(st.decimals(allow_nan=False, allow_infinity=False) | st.none(), min_size=1, max_size=60))
def test_any_decimal_comes_back(db, numbers):
    db.create("id integer primary key, v numeric")
    numbers = [n if n is None or abs(n.as_tuple().exponent) < 300 else None for n in numbers]
    db.load_records([{"id": position, "v": number} for position, number in enumerate(numbers)])
    assert [value for _, value in db.rows()] == numbers


@settings(max_examples=5)
@given(st.randoms(use_true_random=True))
def test_isbns_agree_with_stdnum(db, chance):
    values = [str(chance.randrange(10**6, 10**9)) + chance.choice("0123456789X") for _ in range(1_000)]
    values += [str(chance.randrange(978 * 10**10, 980 * 10**10)) for _ in range(1_000)]
    expected = [isbn.to_isbn13(v.zfill(10)) if isbn.is_valid(v.zfill(10)) else REJECTED for v in values]
    assert stored(db, "bookshop_meta.isbn", values) == expected


@pytest.mark.parametrize(
    ("kind", "fits", "too_fine"),
    [
        ("interval(0)", "90 seconds", "1.5 seconds"),
        ("interval day to hour", "2 hours", "90 minutes"),
        ("interval(0)[]", '["1 second"]', '["1.5 seconds"]'),
        ("timetz(0)", "10:00:00+01", "10:00:00.4+01"),
        ("name", "n" * 63, "n" * 64),
        ('"char"', "y", "yes"),
    ],
)
def test_a_rare_type_that_would_change_a_value_is_refused(db, kind, fits, too_fine):
    db.create(f"id integer primary key, value {kind}")
    assert db.load(as_csv([("id", "value"), (1, fits)])).inserted == 1
    assert "the value of row 2" in db.refusal(as_csv([("id", "value"), (2, too_fine)])).headline


@pytest.mark.parametrize("kind", ["regclass", "regnamespace", "tsquery", "inet", "interval(0)"])
def test_a_rare_types_bad_value_stays_out_of_the_first_line(db, kind):
    db.create(f"id integer primary key, value {kind}")
    refusal = db.refusal("id,value\n1,private&\n")
    assert ("private" in refusal.headline, "private" in str(refusal)) == (False, True)


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        ("numeric", "1.234,50-", "-1234.50"),
        ("integer", "'-3", "-3"),
        ("integer", '="12"', "12"),
        ("text", '=""', None),
        ("bookshop_meta.isbn", '=""', None),
        ("date", "31/08/65", "1965-08-31"),
        ("date", "31/08/49", "2049-08-31"),
        ("time", "10:00:00.1234567", "10:00:00.123456"),
        ("text[]", r'{a, null ,"null",b\,c}', '{a,NULL,"null","b,c"}'),
        ("timestamp", "2026-03-01T10:00:00.123456789", "2026-03-01 10:00:00.123456"),
        ("timestamp", "Jun 1, 2026 5:43:55 AM PDT", "2026-06-01 05:43:55"),
        ("timestamp", "Nov 1, 2026 1:30:00 AM PST", "2026-11-01 01:30:00"),
        ("timestamp", "/Date(1772359200000+0100)/", "2026-03-01 02:00:00"),
        *(
            ("timestamp", spelt, "2026-01-31 10:30:00")
            for spelt in (
                "20260131T103000", "20260131103000", "20260131 1030", "31.01.2026 10.30", "2026-01-31-10.30.00",
                "31 Jan 2026 at 10:30", "31/Jan/2026:10:30:00", "10:30 31/01/2026", "Sat Jan 31 18:30:00 UTC 2026",
            )
        ),
    ],
)  # fmt: skip
def test_a_spelling_that_exports_use_is_read(db, kind, value, expected):
    db.create(f"id integer, v {kind}")
    db.load(as_csv([("id", "v"), (1, value)]), timezone="America/Los_Angeles")
    assert db.rows("v::text") == [(expected,)]


@pytest.mark.parametrize(
    ("kind", "value", "reason"),
    [("bigint", "5.01235E+12", "Excel has rounded it"), ("timestamptz", "2026-06-01 10:00 CEST", "timezone=")],
)
def test_a_spelling_that_has_lost_its_meaning_is_rejected(db, kind, value, reason):
    db.create(f"v {kind}")
    assert reason in db.refusal(f"v\n{value}\n", timezone="America/Los_Angeles").headline


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a;b\n2.000;12,50\n", 2000),
        ("a\tb\n1,200\t12.50\n", 1200),
        ('a,b\n2.000,"12,50"\n', 2000),
        ("a,b\n2.000,3\n", 2),
    ],
)
def test_the_other_columns_settle_a_doubtful_number(db, content, expected):
    db.create("a integer, b numeric")
    db.load(content)
    assert db.rows("a") == [(expected,)]
    assert "decimal=" in db.refusal("a\tb\n2.000\t3\n").headline


def test_sparks_times_are_right_far_ahead_and_nanoseconds_are_cut(db):
    db.create("at timestamp")
    far = pa.table({"at": pa.array([datetime(9999, 12, 31)], pa.timestamp("us"))})
    pyarrow.parquet.write_table(far, path := db.write(b""), use_deprecated_int96_timestamps=True)
    db.load(path)
    receipt = db.load(as_parquet(pa.table({"at": pa.array([1_000_001_999], pa.timestamp("ns"))})))
    assert (db.rows("at::text"), receipt.notes) == (
        [("1970-01-01 00:00:01.000001",), ("9999-12-31 00:00:00",)],
        ("at: times were cut to microseconds",),
    )


@pytest.mark.parametrize(
    "other", ["0000-03-01 10:00:00Z", "2026-02-30 10:00:00Z", "2026-03-01 25:00:00Z", "2026-03-01T10+01:000"]
)
def test_a_bad_time_of_the_same_length_as_the_good_ones_is_rejected(db, other):
    assert stored(db, "timestamptz", ["2026-03-01 10:00:00Z", other]) == [utc(2026, 3, 1, 10), REJECTED]
