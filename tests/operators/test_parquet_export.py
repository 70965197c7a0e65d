"""Tables that go on as Parquet, read back by DuckDB."""

import json
from datetime import UTC, date, datetime, time
from decimal import Decimal

import duckdb
import pytest
from airflow.sdk import DAG
from airflow.sdk.exceptions import AirflowException, AirflowFailException

from bookshop import BookshopWarehouseHook, BookshopWarehouseToS3Operator
from bookshop_ingest.common.errors import Outage
from bookshop_ingest.exporting import parquet
from bookshop_ingest.sources.files.s3 import Bucket
from tests.support.context import Instance, run, task_context
from tests.support.manual import NAMED, NAMES
from tests.support.source_databases import once_waited_for

# Each value in PostgreSQL, and its type and its value in DuckDB.
VALUES = {
    "1::smallint": ("SMALLINT", 1),
    "9223372036854775807": ("BIGINT", 2**63 - 1),
    "1.25::numeric(6, 3)": ("DECIMAL(6,3)", Decimal("1.25")),
    "-12345678901234567890.5": ("DECIMAL(38,18)", Decimal("-12345678901234567890.5")),
    "1 / 3.0": ("DECIMAL(38,18)", Decimal("0.333333333333333333")),
    "12.34::money": ("DECIMAL(19,2)", Decimal("12.34")),
    "0.1234567890123456789::float8": ("DOUBLE", 0.1234567890123456789),
    "'-infinity'::real": ("FLOAT", float("-inf")),
    "false": ("BOOLEAN", False),
    "''": ("VARCHAR", ""),
    """E' "é",\\n'""": ("VARCHAR", ' "é",\n'),
    "'9780306406157'::bookshop_meta.isbn": ("VARCHAR", "9780306406157"),
    r"'\x00ff'::bytea": ("BLOB", b"\0\xff"),
    "'0001-01-01'::date": ("DATE", date(1, 1, 1)),
    "'23:59:59.999999'::time": ("TIME", time(23, 59, 59, 999_999)),
    "'9999-12-31 01:02:03.4'::timestamp(3)": ("TIMESTAMP", datetime(9999, 12, 31, 1, 2, 3, 400_000)),
    "'2026-01-01 01:00+01'::timestamptz": ("TIMESTAMP WITH TIME ZONE", datetime(2026, 1, 1, tzinfo=UTC)),
    "'1 mon 2 days'::interval": ("VARCHAR", "P1M2D"),
    """'{"a": 1.10}'::jsonb""": ("VARCHAR", '{"a": 1.10}'),
    "array[1.5, null]": ("DECIMAL(38,18)[]", [Decimal("1.5"), None]),
    "array['a', '']": ("VARCHAR[]", ["a", ""]),
}


@pytest.fixture(autouse=True)
def table(db, connections):
    db.create("id integer")


def export(s3, table="t", **instance):
    operator = BookshopWarehouseToS3Operator(task_id="export", table=table, prefix=s3.prefix)
    return run(operator, task_context(ti=Instance(**instance)))


def read(s3, manifest_url, folder):
    """The files that the manifest names, as DuckDB has them."""

    def content(url):
        return b"".join(s3.bucket.file(s3.bucket.key(url)).fetch())

    paths = []
    for entry in json.loads(content(manifest_url))["entries"]:
        paths.append(folder / entry["url"].rpartition("/")[2])
        assert (paths[-1].write_bytes(content(entry["url"])), entry["mandatory"]) == (
            entry["meta"]["content_length"],
            True,
        )
    return duckdb.read_parquet(list(map(str, paths)))


def test_types_and_values_stay_exact(db, s3, tmp_path):
    values = ", ".join(f"{value} as c{number}" for number, value in enumerate(VALUES))
    db.run(f"create table source as select {values}; insert into source default values; create view v as table source")
    rows = read(s3, export(s3, "v"), tmp_path)
    assert list(map(str, rows.types)) == [kind for kind, _ in VALUES.values()]
    assert [tuple(row.values()) for row in rows.to_arrow_table().to_pylist()] == [
        tuple(value for _, value in VALUES.values()),
        (None,) * len(VALUES),
    ]


def test_an_empty_table_keeps_its_columns(s3, tmp_path):
    rows = read(s3, export(s3), tmp_path)
    assert (rows.columns, rows.fetchall()) == (["id"], [])


def test_a_large_table_is_one_state_in_several_files_and_a_retry_leaves_one_copy(db, s3, tmp_path, monkeypatch):
    db.run("insert into t select generate_series(1, 1000000)")
    for name in ("FILE_BYTES", "ROW_GROUP_BYTES"):
        monkeypatch.setattr(parquet, name, 1)
    upload, uploaded = Bucket.upload, []

    def change_the_table(bucket, key, file):
        assert not any(each.endswith("manifest.json") for each in bucket.files(s3.prefix))
        db.run("delete from t where id > 10")
        uploaded.append(key)
        upload(bucket, key, file)

    monkeypatch.setattr(Bucket, "upload", change_the_table)
    first = export(s3)
    assert len(uploaded) > 2
    assert read(s3, first, tmp_path).aggregate("count(distinct id)").fetchall() == [(1_000_000,)]
    monkeypatch.setattr(Bucket, "upload", upload)
    assert (export(s3, try_number=2), len(s3.bucket.files(s3.prefix))) == (first, 2)
    assert read(s3, first, tmp_path).shape == (10, 1)


def test_each_run_has_a_folder_of_its_own(s3):
    urls = {
        export(s3, run_id=each) for each in ("manual__2026-01-01T00:00:00+00:00", "manual__2026-01-01T00/00/00+00/00")
    }
    assert len(urls) == 2
    assert all(url.startswith(s3.bucket.url(f"{s3.prefix}manual__2026-01-01T00-00-00-00-00-")) for url in urls)


def test_a_failure_leaves_nothing(db, s3, monkeypatch):
    upload = Bucket.upload

    def fail_at_the_manifest(bucket, key, file):
        if key.endswith(".json"):
            raise Outage("S3 is down")
        upload(bucket, key, file)

    monkeypatch.setattr(Bucket, "upload", fail_at_the_manifest)
    with pytest.raises(AirflowException, match="S3 is down"):
        export(s3)
    assert s3.bucket.files(s3.prefix) == {}


def test_a_finished_export_stays_until_a_new_one_is_whole(db, s3, tmp_path):
    db.run("create table days as select current_date as day")
    manifest, files = export(s3, "days"), s3.bucket.files(s3.prefix).keys()
    db.run("insert into days values ('infinity')")
    with pytest.raises(AirflowFailException, match="infinity"):
        export(s3, "days", try_number=2)
    assert (read(s3, manifest, tmp_path).shape, s3.bucket.files(s3.prefix).keys()) == ((1, 1), files)


def test_an_export_that_waits_for_a_refill_gets_the_committed_rows(db, s3, tmp_path):
    with once_waited_for(db, "truncate t; insert into t values (1), (2)"):
        assert read(s3, export(s3), tmp_path).fetchall() == [(1,), (2,)]


def test_further_places_are_rounded_with_a_note(db, s3, tmp_path):
    db.run("create view v as select * from (values (2 / 3.0), (0.5), (null), (1e-30)) as shares (share)")
    rounded = [(Decimal("0.666666666666666667"),), (Decimal("0.5"),), (None,), (0,)]
    done = parquet.export_table(BookshopWarehouseHook().as_source(), "v", s3.bucket, s3.prefix)
    assert read(s3, done.manifest_url, tmp_path).fetchall() == rounded
    assert done.notes == ["share: 2 values were rounded to 18 places"]


@pytest.mark.parametrize("value", ["'infinity'::date", "'NaN'::numeric(4, 2)", "1e40", "array[[1]]"])
def test_a_value_that_would_change_is_refused(db, s3, value):
    db.run(f"create view v as select {value} as odd")
    with pytest.raises(AirflowFailException, match=r"odd.*view"):
        export(s3, "v")


def test_the_manuals_example_runs(db, s3, tmp_path):
    db.run("create schema marts; create table marts.daily_sales as select 1 as net_sales")
    with DAG("docs") as dag:
        exec(NAMED["export"], dict(NAMES))
    assert read(s3, run(dag.tasks[0]), tmp_path).fetchall() == [(1,)]
    [folder] = dag.tasks[0].get_openlineage_facets_on_complete(None).outputs
    assert folder.name == "exports/daily_sales"
