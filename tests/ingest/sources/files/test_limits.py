"""Past a limit, a file is refused in little memory. Below it, it loads."""

import gzip
import json
import subprocess
import sys
import zipfile

import pytest

from bookshop_ingest.limits import MIB
from tests.support.files import as_xlsx, as_xlsx_without_addresses

READ = """
import sys
from bookshop_ingest.batches import ReadContext
from bookshop_ingest.errors import Refusal
from bookshop_ingest.sources.files.name_values import NameValues
from bookshop_ingest.sources.files.parts import FileParts
from bookshop_ingest.sources.files.shelf import Shelf
from bookshop_ingest.options import Options
try:
    context = ReadContext(frozenset(["id", "note"]))
    parts = FileParts("file", lambda: open(sys.argv[1], "rb"), Shelf(), NameValues(), context, Options())
    for _ in parts.read(context):
        pass
except Refusal as refusal:
    print(refusal.headline)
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
