"""pyftpdlib on loopback."""

import threading
from contextlib import contextmanager

from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import FTPHandler, TLS_FTPHandler
from pyftpdlib.ioloop import IOLoop
from pyftpdlib.servers import FTPServer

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
        yield {"conn_type": "ftp", "host": "127.0.0.1", "port": server.address[1], **login}
    finally:
        stopped.set()
        thread.join()
