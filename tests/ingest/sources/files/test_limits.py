"""Past a limit, a file is refused in little memory. Below it, it loads."""

import gzip
import io
import json
import subprocess
import sys
import zipfile

import pyarrow as pa
import pyarrow.parquet
import pytest

from bookshop_ingest.common.limits import MIB
from tests.support.files import as_ods, as_xlsx, as_xlsx_without_addresses, as_zip

READ = """
import sys
from bookshop_ingest.cells.batches import ReadContext
from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.sources.files.unpacking import whole_file
from bookshop_ingest.sources.files.name_values import NameValues
from bookshop_ingest.sources.files.parts import FileParts
from bookshop_ingest.sources.files.shelf import Shelf, blocks_of
from bookshop_ingest.common.options import Options
try:
    context = ReadContext(frozenset(["id", "note"]))
    shelf = Shelf()
    file = whole_file("file", shelf.put(blocks_of(open(sys.argv[1], "rb"))), shelf)
    parts = FileParts(file, NameValues(), context, Options())
    for _ in parts.read(context):
        pass
except Refusal as refusal:
    print(refusal.headline)
"""
LOAD = """
import json, pathlib, sys
from bookshop_ingest.common.errors import Refusal
from tests.support.database import Database
try:
    print(Database(json.loads(sys.argv[1])).load(pathlib.Path(sys.argv[2])).inserted)
except Refusal as refusal:
    print(refusal.headline)
print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
"""


def refusal_in_1_gb(path):
    cap = "import resource; resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))\n"
    return subprocess.run([sys.executable, "-c", cap + READ, path], capture_output=True, text=True, check=True).stdout


def write_bomb(file, start, filler):
    file.write(start)
    for _ in range(100):
        file.write(filler * (MIB // len(filler)))


@pytest.mark.parametrize(
    ("start", "filler"),
    [(b"", b"x"), (b"", b","), (b"id,note\n1,", b"x"), (b'id,note\n1,"', b"x\n"), (b'{"id": 1, "note": "', b"x")],
)
def test_an_endless_row_is_refused(tmp_path, start, filler):
    with gzip.open(path := tmp_path / "bomb.gz", "wb", compresslevel=1) as file:
        write_bomb(file, start, filler)
    assert "limit of 16 MiB" in refusal_in_1_gb(path)


def test_a_workbook_with_one_huge_cell_is_refused(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "bomb.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/workbook.xml", "<workbook/>")
        with archive.open("xl/sharedStrings.xml", "w") as member:
            for _ in range(3):
                write_bomb(member, b"<sst><si><t>", b"x")
    assert "limit of 256 MiB" in refusal_in_1_gb(path)


@pytest.mark.parametrize("save", [as_xlsx, as_xlsx_without_addresses])
def test_a_workbook_with_one_distant_cell_is_refused(tmp_path, save):
    content = save([("id",), range(500)], edit=lambda workbook: workbook.active.cell(1_000_000, 500, "stray"))
    (path := tmp_path / "stray.xlsx").write_bytes(content)
    assert "limit of 5,000,000 cells" in refusal_in_1_gb(path)


def test_a_distant_cell_that_is_only_formatted_does_no_harm(db):
    def format_far_away(workbook):
        workbook.active.cell(1_000_000, 500).number_format = "0.00"

    db.create("id integer primary key")
    assert db.load(as_xlsx([("id",), (1,)], edit=format_far_away)).inserted == 1


def test_a_row_just_below_the_limit_loads(db):
    db.create("id integer primary key, note text")
    db.load(f'id,note\n1,"{"x" * (16 * MIB - 10)}"\n2,y\n')
    assert db.rows("id, length(note)") == [(1, 16 * MIB - 10), (2, 1)]


@pytest.mark.parametrize("depth", [101, 100_000])
def test_json_nested_past_100_is_refused(db, depth):
    def record(levels):
        return '{"id": 1, "doc": ' + "[" * (levels - 1) + "]" * (levels - 1) + "}"

    db.create("id integer primary key, doc jsonb")
    assert "100 deep" in db.refusal(record(depth)).headline
    assert db.load(record(100)).inserted == 1
    assert db.load(json.dumps({"id": 2, "doc": ["[" * 500, *[[]] * 500]})).inserted == 1


def peak_megabytes_of_loading(db, path):
    """In a process of its own, without Airflow's imports, which add 150 MB."""
    command = [sys.executable, "-c", LOAD, json.dumps(db.parameters), path]
    *outcome, peak = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    return outcome[0], int(peak) // 1024


def test_parquet_that_unpacks_wide_loads_in_little_memory(db):
    db.create("id integer primary key, note text")
    notes = pa.DictionaryArray.from_arrays([None] * 16 + [0] * 5_000, ["x" * 100_000])
    table = pa.table({"id": range(5_016), "note": notes})
    pyarrow.parquet.write_table(table, path := db.write(b""), store_schema=False)
    outcome, peak = peak_megabytes_of_loading(db, path)
    assert (outcome, peak < 250) == ("5016", True)


def test_a_workbook_whose_cells_share_one_long_string_meets_a_limit(db):
    db.create("id integer, note text")
    with zipfile.ZipFile(io.BytesIO(as_xlsx([("id", "note"), *[(1, "LONG")] * 60_000]))) as archive:
        shared = rb't="s"><v>0</v>'
        parts = {
            name: archive.read(name).replace(b't="inlineStr"><is><t>LONG</t></is>', shared)
            for name in archive.namelist()
        }
    parts["xl/sharedStrings.xml"] = f"<sst><si><t>{'x' * 30_000}</t></si></sst>"
    outcome, peak = peak_megabytes_of_loading(db, db.write(as_zip(parts)))
    assert ("limit of 160 MiB" in outcome, peak < 250) == (True, True)


def test_a_distant_cell_in_an_ods_meets_a_limit(db):
    db.create("id integer")
    with zipfile.ZipFile(io.BytesIO(as_ods([("id",), (1,)]))) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    far = b'<table:table-row table:number-rows-repeated="900000"><table:table-cell table:number-columns-repeated="99" '
    far += b'office:value-type="float" office:value="1"/></table:table-row></table:table>'
    parts["content.xml"] = parts["content.xml"].replace(b"</table:table>", far)
    assert "limit of 160 MiB" in db.refusal(as_zip(parts)).headline
