"""With files that GnuPG made."""

import gzip
import logging
import os
import tempfile
from dataclasses import replace

import pytest

from bookshop_ingest.common.options import PgpKeys
from tests.support.files import as_parquet, as_xlsx, as_zip
from tests.support.pgp import PASSPHRASE

ROWS = [("id", "name"), (1, "Emma")]
CSV = b"id,name\n1,Emma\n"


@pytest.fixture(autouse=True)
def table(db):
    db.create("id integer, name text")


@pytest.fixture(scope="module")
def keys(gpg):
    return PgpKeys(passphrase=PASSPHRASE, private_key=gpg.private_key())


@pytest.fixture(scope="module")
def signed(gpg, keys):
    return replace(keys, signer_key=gpg.public_key("bank"))


FORMS = {
    "binary": lambda gpg: gpg.encrypt(CSV),
    "armoured": lambda gpg: b"\r\n" + gpg.encrypt(CSV, "--armor").replace(b"\n", b"\r\n"),
    "for two": lambda gpg: gpg.encrypt(CSV, "--recipient", "shop", to="stranger"),
    "signed by someone unknown": lambda gpg: gpg.encrypt(CSV, signer="stranger"),
    "an old cipher": lambda gpg: gpg.encrypt(CSV, "--cipher-algo", "3DES"),
    "by passphrase": lambda gpg: gpg.run("--symmetric", "--s2k-count", "65536", content=CSV),
    "only signed": lambda gpg: gpg.run("--clearsign", "--local-user", "bank", content=CSV),
    "around a gzip": lambda gpg: gpg.encrypt(gzip.compress(CSV)),
    "within a zip": lambda gpg: as_zip({"a.csv.pgp": gpg.encrypt(CSV), "readme.txt": "Hello"}),
    "around a workbook": lambda gpg: gpg.encrypt(as_xlsx(ROWS)),
    "around Parquet": lambda gpg: gpg.encrypt(as_parquet(ROWS)),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_message_is_refused_without_keys_and_loads_with_them(db, gpg, keys, form):
    content = FORMS[form](gpg)
    assert "encrypted or signed with PGP; pass pgp_conn_id=" in db.refusal(content).headline
    db.load(content, pgp_keys=keys)
    assert db.rows() == [(1, "Emma")]


def test_a_file_is_known_by_what_it_decrypts_to(db, gpg, keys):
    assert [db.load(gpg.encrypt(CSV), name="a.pgp", pgp_keys=keys).inserted for _ in range(2)] == [1, 0]


def test_a_file_that_starts_with_an_accent_is_no_message(db):
    assert db.load("Émile\nid\n1\n").inserted == 1


def changed(content, position):
    return content[:position] + bytes([content[position] ^ 1]) + content[position + 1 :]


def test_a_message_that_is_not_right_is_refused_whole(db, gpg, keys, signed):
    long = b"id,name\n" + b"1,Emma\n" * 300_000
    message = gpg.encrypt(long, "-z", "0")
    clear = gpg.run("--clearsign", "--local-user", "bank", content=CSV)
    for content, own_keys, cause in [
        (gpg.encrypt(CSV, to="stranger"), keys, "for another key"),
        (message, replace(keys, passphrase="wrong"), "with this passphrase"),
        (message, replace(keys, passphrase=None), "with this passphrase"),
        (message, replace(keys, private_key=gpg.public_key("shop")), "private_key is no such key"),
        (changed(message, 1_000_000), keys, "integrity check"),
        (message[:-10], keys, "integrity check"),
        (message[:200], keys, "integrity check"),
        (gpg.encrypt(CSV) + gpg.encrypt(CSV), keys, "integrity check"),
        (gpg.encrypt(CSV, "--rfc2440", "--cipher-algo", "CAST5"), keys, "no integrity packet"),
        (message, signed, "no valid signature"),
        (gpg.encrypt(CSV, signer="stranger"), signed, "no valid signature"),
        (gpg.encrypt(CSV, signer="shop"), signed, "no valid signature"),
        (clear.replace(b"Emma", b"Odes"), signed, "bad signature"),
        (CSV, signed, "is not signed"),
    ]:
        assert cause in db.refusal(content, pgp_keys=own_keys).headline, cause
    assert db.load(gpg.encrypt(CSV, signer="bank"), pgp_keys=signed).inserted == 1


@pytest.mark.parametrize("passphrase", ["£5 a book", "5 € a book"])
def test_a_passphrase_may_have_any_character(db, gpg, passphrase):
    message = gpg.run("--passphrase", passphrase, "--symmetric", "--s2k-count", "65536", content=CSV)
    assert db.load(message, pgp_keys=PgpKeys(passphrase=passphrase)).inserted == 1


@pytest.mark.parametrize("signers", [("bank", "stranger"), ("stranger", "bank")])
def test_a_second_signer_does_no_harm_and_hides_none(db, gpg, signed, signers):
    message = gpg.encrypt(CSV, "--local-user", signers[0], "-z", "0", signer=signers[1])
    for damaged in (message[:-5], changed(message, len(message) - 5), message + message):
        assert "ask for the file again" in db.refusal(damaged, pgp_keys=signed).headline
    assert db.load(message, pgp_keys=signed).inserted == 1


def test_nothing_secret_is_logged_or_left_behind(db, gpg, signed, caplog, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", tempfile.mkdtemp())
    caplog.set_level(logging.DEBUG)
    db.load(gpg.encrypt(CSV, signer="bank"), pgp_keys=signed)
    said = f"{caplog.text} {db.refusal(gpg.encrypt(CSV), pgp_keys=signed)} {signed}"
    assert [secret for secret in (PASSPHRASE, signed.private_key.splitlines()[3], "Emma") if secret in said] == []
    os.rmdir(tempfile.tempdir)  # This fails unless it is empty.
