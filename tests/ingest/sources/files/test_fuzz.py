"""Damaged and cut files give only loads and refusals. For the long form: FUZZ=3000 ./dev test -k fuzz"""

import io
import os
import random
import zipfile
from contextlib import closing

import pytest

from bookshop_ingest.cells.batches import ReadContext
from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.common.options import Options
from bookshop_ingest.sources.files.name_values import NameValues
from bookshop_ingest.sources.files.parts import FileParts
from bookshop_ingest.sources.files.shelf import Shelf
from bookshop_ingest.sources.files.unpacking import whole_file
from tests.support import files, onix

ROUNDS = int(os.environ.get("FUZZ", 150))
ROWS = [("isbn", "title", "amount"), ("a", 'Café, "x"\ny', 1.5), ("b", "Odes", 2), ("Total", "", 3.5)]
TEXTS = {
    "csv": files.as_csv(ROWS).encode(),
    "jsonl": files.as_json_lines(ROWS),
    "json": b'{"a": [1], "data": %b}' % files.as_json(ROWS),
    "onix": onix.message(onix.book("1", "Emma"), onix.product("2", notification="04")).encode(),
}
PACKED = {
    "zip": files.as_zip({"a.csv": TEXTS["csv"], "readme": "x"}),
    "parquet": files.as_parquet(ROWS[:3]),
    "xlsx": files.as_xlsx(ROWS),
    "xls": files.as_xls(ROWS, zeros=[2]),
    "xlsb": files.as_xlsb(ROWS),
    "ods": files.as_ods(ROWS, merged=[(1, 2, 0)]),
}
SPLINTERS = [b'"', b",", b"\n", b"[", b"}", b"<", b">", b"\\", b"\0", b"\xff", b"9999999999", b"Total", b"isbn"]


def damaged(content, chance):
    for _ in range(chance.randint(1, 3)):
        start, other = chance.randrange(len(content) + 1), chance.randrange(len(content) + 1)
        middle = chance.choice([chance.randbytes(1), chance.choice(SPLINTERS), content[other : other + 20], b""])
        content = content[:start] + middle + content[start + chance.choice([0, 1, len(middle), 9, 10**9]) :]
    return content


def damaged_within(content, chance):
    """A zip's checksums would catch any damage before its content was read."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    name = chance.choices(list(members), [len(each) + 1 for each in members.values()])[0]
    return files.as_zip(members | {name: damaged(members[name], chance)})


def refusal_of(content):
    context = ReadContext(frozenset(ROWS[0]))
    with closing(Shelf()) as shelf:
        try:
            parts = FileParts(whole_file("file", shelf.put([content]), shelf), NameValues(), context, Options())
            parts.content(), list(parts.read(context))
        except Refusal as refusal:
            return refusal
    return None


@pytest.mark.parametrize("form", [*TEXTS, *PACKED])
def test_a_damaged_file_is_read_or_refused(form):
    chance, original, were_refused = random.Random(form), (TEXTS | PACKED)[form], set()
    # Each of these formats is tried in a process of its own first, which is slow.
    for _ in range(ROUNDS // 5 if form in ("xls", "xlsb", "ods") else ROUNDS):
        is_inner = original.startswith(b"PK") and chance.random() < 0.7
        content = damaged_within(original, chance) if is_inner else damaged(original, chance)
        refusal = refusal_of(content)
        # The text formats are read by our own code, which should need no last resort.
        assert form in PACKED or "cannot be read" not in str(refusal), (content, refusal.__cause__)
        were_refused.add(bool(refusal))
    assert were_refused == {True, False}
