"""The remedy of each refusal that a store can give leads to the right table."""

import os
from dataclasses import replace
from unittest.mock import patch

import paramiko
import pytest
from botocore.exceptions import NoCredentialsError

from bookshop import BookshopStorageHook
from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.sources.files import ftp, servers
from bookshop_ingest.sources.files.s3 import Bucket
from tests.support.bucket import load_from
from tests.support.ftp import vsftpd
from tests.support.refusals import every_refusal_met, modules

CSV = "id\n1\n"


@pytest.fixture
def follow(db):
    """Checks that one attempt is refused with some words, and that the next fills the table."""

    def follow(says, refused, mended):
        db.reset()
        db.create("id integer")
        with pytest.raises(Refusal, match=says):
            refused()
        mended()
        assert db.rows() == [(1,)]

    return follow


@pytest.fixture
def loading(db, connect):
    def loading(fields, prefix="out/", failing=None):
        """:param failing: a patch that stands in for a fault of the server's"""

        def load():
            connect("acme", **fields)
            with failing or patch.dict({}), BookshopStorageHook("acme").open(prefix) as (store, key):
                load_from(db.destination(), store, key)

        return load

    return loading


def test_s3_and_local_files(db, s3, follow):
    def without_keys():
        with patch.object(s3.bucket.client, "_make_api_call", side_effect=NoCredentialsError):
            s3.load(db)

    def restore():
        s3.put("a.csv", CSV)
        s3.load(db)

    with every_refusal_met(modules("sources/files/s3.py", "sources/files/stores.py")):
        s3.bucket.client.put_object(Bucket=s3.bucket.name, Key=s3.prefix + "a.csv", Body=CSV, StorageClass="GLACIER")
        follow("restore it in S3", lambda: s3.load(db), restore)
        elsewhere = Bucket(s3.bucket.client, "elsewhere")
        follow("check the bucket", lambda: load_from(db.destination(), elsewhere, s3.prefix), lambda: s3.load(db))
        follow("check the storage connection", without_keys, lambda: s3.load(db))
        follow("check the path", lambda: db.load(db.folder / "nowhere"), lambda: db.load(CSV))


def test_sftp(sftp, follow, loading, tmp_path):
    def with_extra(**extra):
        return loading(sftp.fields | {"extra": sftp.fields["extra"] | extra})

    def failing(method, error):
        return loading(sftp.fields, failing=patch(f"paramiko.{method}", side_effect=error))

    sftp.put("out/a.csv", CSV)
    right = loading(sftp.fields)
    with every_refusal_met(modules("sources/files/sftp.py")):
        follow("check the path", loading(sftp.fields, "in/"), right)
        follow("put it in the connection's extra host_key", with_extra(host_key=None), right)
        follow(
            "correct the connection's extra host_key", with_extra(host_key=(tmp_path / "user.pub").read_text()), right
        )
        follow("check the connection's user", with_extra(private_key=(tmp_path / "host").read_text()), right)
        follow("check the account's rights", failing("SFTPClient._request", PermissionError), right)
        follow("to update it", failing("SFTPClient._request", paramiko.ssh_exception.IncompatiblePeer), right)


def test_ftp(db, start_ftp, follow, loading):
    secure = start_ftp()
    right, folder = loading(secure.fields), secure.put("out/a.csv", CSV).parent

    def from_vsftpd(mode=0o755, tls=False, **settings):
        def load():
            with vsftpd(**settings) as (account, home), ftp.FtpServer(replace(account, tls=tls)) as server:
                (path := home / "out/2026/a.csv").parent.mkdir(parents=True)
                path.write_text(CSV)
                os.utime(path, (0, 0))
                path.parent.chmod(mode)
                load_from(db.destination(), server, "out/")

        return load

    def without_the_loop():
        (folder / "loop").unlink()
        right()

    with every_refusal_met(modules("sources/files/ftp.py", "sources/files/servers.py")):
        follow("extra ca_cert", loading(secure.fields | {"extra": {}}), right)
        follow("give it whole", loading(secure.fields | {"extra": {"ca_cert": "x"}}), right)
        follow("check the user and the password", loading(secure.fields | {"password": "x"}), right)
        follow("check the path", loading(secure.fields, "in/"), right)
        follow("give the path alone", loading(secure.fields, "ftp://partner.example/out/"), right)
        refusing = patch("ftplib.FTP.pwd", side_effect=ftp.ftplib.error_perm("530 Not now"))
        follow("refused a command.*ask its owner", loading(secure.fields, failing=refusing), right)
        follow("extra tls to false", from_vsftpd(tls=True), from_vsftpd())
        follow("allow that command", from_vsftpd(cmds_denied="MDTM"), from_vsftpd())
        follow("ask its owner for the right", from_vsftpd(mode=0o311), from_vsftpd())
        (folder / "loop").symlink_to(".")
        shallow = patch.object(servers, "_DEEPEST_FOLDER", 2)
        follow("link in a loop", loading(secure.fields, failing=shallow), without_the_loop)
