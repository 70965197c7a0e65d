"""pyftpdlib and vsftpd on loopback."""

import os
import socket
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import FTPHandler, TLS_FTPHandler
from pyftpdlib.ioloop import IOLoop
from pyftpdlib.servers import FTPServer

from bookshop_ingest.sources.files import ftp
from bookshop_local import packages
from bookshop_local.ports import free_port
from bookshop_local.postgres import unprivileged
from bookshop_local.processes import Process, stop, wait_until
from tests.support.tls import issue


@contextmanager
def ftp_server(folder, *, tls=True, mlsd=True):
    """Yields the fields of a connection whose own folder is `folder/home`. With TLS, it takes nothing in the clear."""
    (folder / "home").mkdir(exist_ok=True)
    issue(folder, "server", issue(folder, "authority"))

    class Handler(TLS_FTPHandler if tls else FTPHandler):
        authorizer = DummyAuthorizer()
        auth_failed_timeout = 0
        certfile, keyfile = str(folder / "server.crt"), str(folder / "server.key")
        tls_control_required = tls_data_required = True
        ssl_context = None

    Handler.proto_cmds = {name: each for name, each in Handler.proto_cmds.items() if mlsd or name != "MLSD"}
    Handler.authorizer.add_user("bookshop", "pässword", str(folder / "home"))
    server, stopped = FTPServer(("127.0.0.1", 0), Handler, ioloop=IOLoop()), threading.Event()

    def serve():
        while not stopped.is_set():
            server.ioloop.loop(0.02, blocking=False)
        server.close_all()

    (thread := threading.Thread(target=serve)).start()
    try:
        login = {
            "login": "bookshop",
            "password": "pässword",
            "extra": {"ca_cert": (folder / "authority.crt").read_text()},
        }
        # This server tells UTC, so its tests need not spend time on watching files.
        with patch.object(ftp, "_FURTHEST_ZONE_SECONDS", 0):
            yield {"conn_type": "ftp", "host": "127.0.0.1", "port": server.address[1], **login}
    finally:
        stopped.set()
        thread.join()


@contextmanager
def vsftpd(zone="UTC", **settings):
    """Yields an account and its folder, on vsftpd with the settings that Debian ships.

    Only the address and the login differ, as a test may not add a user to the system.
    """
    program, port = packages.program("vsftpd"), free_port()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        (home := Path(folder, "home")).mkdir()
        settings |= {"listen": "YES", "listen_ipv6": "NO", "listen_address": "127.0.0.1", "listen_port": port}
        settings |= {"run_as_launching_user": "YES", "anonymous_enable": "YES", "anon_root": home}
        settings |= {"vsftpd_log_file": os.devnull}
        # vsftpd reads only a file of settings that belongs to its own user.
        copy = Path(folder, "vsftpd.conf")
        copy.write_text(Path("/etc/vsftpd.conf").read_text())
        if owner := unprivileged():
            os.chown(copy, owner["user"], owner["group"])
        command = [program, copy, *(f"-o{name}={value}" for name, value in settings.items())]
        process = Process("vsftpd", command, Path(folder, "log"), env={"TZ": zone}, **owner)

        def answers():
            process.check()
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                return True

        try:
            wait_until(answers, "vsftpd", interval=0.02)
            yield ftp.FtpAccount(host="127.0.0.1", port=port, user="ftp", password="any", tls=False), home
        finally:
            stop([process])
