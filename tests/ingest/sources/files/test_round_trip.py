"""Random tables, written in random dialects, come back with the same values."""

import csv
import gzip
from datetime import UTC, date, datetime

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.database import counts
from tests.support.files import as_csv, as_json_lines, as_parquet, as_xlsx

PIECES = [*"aZ 09,;|\t\"'\n\\€", "café", "Größe", "año", "“so”"]
DAYS = st.dates(date(1950, 1, 1), date(2049, 1, 1))
VALUES = {
    "text": st.lists(st.sampled_from(PIECES), max_size=8).map(lambda pieces: "".join(pieces).strip() or None),
    "integer": st.integers(-(2**31), 2**31 - 1),
    "numeric(12, 2)": st.decimals(-(10**9), 10**9, places=2),
    "date": DAYS,
    "timestamptz": st.datetimes(datetime(1970, 1, 1), datetime(2049, 1, 1)).map(lambda at: at.replace(microsecond=0)),
    "boolean": st.booleans(),
}
DATE_FORMS = {"%Y-%m-%d": None, "%d %b %Y": None, "%d/%m/%Y": "dmy", "%m/%d/%y": "mdy", "%d.%m.%Y": "dmy"}


@st.composite
def tables(draw):
    kinds = draw(st.lists(st.sampled_from(list(VALUES)), min_size=1, max_size=6))
    rows = draw(st.lists(st.tuples(*(st.none() | VALUES[kind] for kind in kinds)), min_size=1, max_size=15))
    return kinds, [(number, *row) for number, row in enumerate(rows)]


def typed_by_hand(draw, header, rows):
    """A CSV in some dialect, and the options that its reader needs."""
    date_form, (group, mark) = draw(st.sampled_from(list(DATE_FORMS))), draw(st.sampled_from([",.", ".,", " ,"]))

    def spell(value):
        if isinstance(value, date):
            return value.strftime(f"{date_form} %H:%M:%S" if isinstance(value, datetime) else date_form)
        if isinstance(value, bool):
            return draw(st.sampled_from(["yes", "TRUE", "1"] if value else ["N", "false", "0"]))
        return f"{value:,.2f}".translate({44: group, 46: mark}) if hasattr(value, "as_tuple") else value

    above = draw(st.sampled_from([[], [["Monthly report"], []]]))
    trailing = draw(st.sampled_from([[], [""]]))
    text = as_csv(
        [*above, [*header, *trailing], *([*map(spell, row), *trailing] for row in rows)],
        delimiter=draw(st.sampled_from(",;\t|")),
        quoting=draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
        lineterminator=draw(st.sampled_from(["\n", "\r\n"])),
    )
    content = text.encode(draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"])))
    return content, {"date_order": DATE_FORMS[date_form]}


@settings(max_examples=40)
@given(tables(), st.data())
def test_a_random_table_in_a_random_dialect_comes_back(db, table, data):
    kinds, rows = table
    db.create(", ".join(["id integer primary key", *(f"column_{n} {kind}" for n, kind in enumerate(kinds))]))
    spelling = data.draw(st.sampled_from(["column_{}", "Column {}", "COLUMN{}"]))
    header = ["id", *map(spelling.format, range(len(kinds)))]
    save = data.draw(st.sampled_from([None, None, None, as_xlsx, as_json_lines, as_parquet]))
    content, options = (save([header, *rows]), {}) if save else typed_by_hand(data.draw, header, rows)
    content = data.draw(st.sampled_from([bytes, gzip.compress]))(content)

    assert counts(
        db.load(content, encoding="cp1252", batch_rows=data.draw(st.sampled_from([1, 5_000])), **options)
    ) == {"inserted": len(rows)}
    assert db.rows() == [tuple(v.replace(tzinfo=UTC) if isinstance(v, datetime) else v for v in row) for row in rows]
    assert counts(db.load(content, encoding="cp1252", **options)) == {"unchanged": len(rows)}
