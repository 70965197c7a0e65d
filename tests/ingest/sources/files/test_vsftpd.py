"""FTP against vsftpd as Debian sets it up: with local times, and without MLSD."""

import os
import threading
import time

import pytest

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.sources.files import ftp
from tests.support.bucket import load_from
from tests.support.ftp import vsftpd


@pytest.fixture(autouse=True)
def table(db, monkeypatch):
    db.create("id integer")
    monkeypatch.setattr(ftp, "_SECONDS_BETWEEN_LOOKS", 0.1)


def put(path, content, age=100):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)
    os.utime(path, (time.time() - age,) * 2)
    return path


def load(db, account):
    with ftp.FtpServer(account) as server:
        return load_from(db.destination(), server, "out/")


@pytest.mark.parametrize("zone", ["America/New_York", "Europe/Berlin", "Asia/Kathmandu"])
def test_an_upload_waits_in_any_zone_even_if_it_stalls(db, zone):
    with vsftpd(zone) as (account, home):
        put(home / "out/whole.csv", "id\n1\n")
        upload = put(home / "out/upload.csv", "id\n2\n", age=5)
        (more := threading.Timer(0.8, upload.write_text, ["id\n2\n3\n"])).start()
        receipt = load(db, account)
        more.join()
        assert db.rows() == [(1,)]
        assert "waits for the next run" in " ".join(receipt.notes)

        put(upload, "id\n2\n3\n4\n", age=58.5)
        load(db, account)
        assert db.rows() == [(1,), (2,), (3,), (4,)]


def test_folders_and_links_are_followed_though_mlsd_is_denied(db):
    with vsftpd(cmds_denied="MLSD") as (account, home):
        put(home / "out/2026/a.csv", "id\n1\n")
        (home / "out/empty").mkdir()
        (home / "out/gone.csv").symlink_to("nowhere")
        (home / "out/link.csv").symlink_to(put(home / "b.csv", "id\n2\n"))
        load(db, account)
    assert db.rows() == [(1,), (2,)]


@pytest.mark.parametrize("command", ["MDTM", "SIZE", "NLST"])
def test_a_denied_command_is_named(db, command):
    with vsftpd(cmds_denied=command) as (account, home):
        put(home / "out/a.csv", "id\n1\n")
        with pytest.raises(Refusal, match=f"denies {command}.*ask its owner"):
            load(db, account)


@pytest.mark.parametrize(("folder", "mode"), [("out", 0o311), ("out/2026", 0o311), ("out/2026", 0o000)])
def test_an_unreadable_folder_is_refused_until_it_can_be_read(db, folder, mode):
    with vsftpd() as (account, home):
        put(home / folder / "a.csv", "id\n1\n")
        (home / folder).chmod(mode)
        with pytest.raises(Refusal, match=f"{folder} cannot be read"):
            load(db, account)
        (home / folder).chmod(0o755)
        load(db, account)
    assert db.rows() == [(1,)]
