"""As much of Redshift as Amazon's driver and its COPY need, in front of PostgreSQL."""

import io
import json
import re
import socket
import socketserver
import struct
import threading
from contextlib import contextmanager, suppress

import pyarrow.parquet
from psycopg import sql

from bookshop_local.standin.web import serving

_COPY = re.compile(
    r"\s*COPY (\S+)\s+FROM 's3://([^/]+)/([^']+)'\s+credentials\s+'aws_access_key_id=.*format as parquet\s+manifest",
    re.DOTALL,
)


def _relay(source, target, change):
    with suppress(OSError), source.makefile("rb") as stream:
        while header := stream.read(5):
            body = change(header[:1], stream.read(struct.unpack("!i", header[1:])[0] - 4))
            target.sendall(header[:1] + struct.pack("!i", len(body) + 4) + body)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


@contextmanager
def redshift(pooler, s3):
    """Yields a port, and the COPY statements that came. Each is run as an INSERT of its files' rows."""
    copies = []

    def from_client(kind, body):
        name, _, rest = body.partition(b"\0")
        statement, _, types = rest.partition(b"\0")
        if not (kind == b"P" and (found := _COPY.match(statement.decode()))):
            return body
        copies.append(statement.decode())
        rows = []
        for entry in json.load(s3.get_object(Bucket=found[2], Key=found[3])["Body"])["entries"]:
            content = s3.get_object(Bucket=found[2], Key=entry["url"].split("/", 3)[3])["Body"].read()
            assert len(content) == entry["meta"]["content_length"]
            rows += [row.values() for row in pyarrow.parquet.read_table(io.BytesIO(content)).to_pylist()]
        values = ", ".join(f"({', '.join(map(sql.quote, row))})" for row in rows)
        return b"\0".join([name, f"insert into {found[1]} values {values}".encode(), types])

    def from_server(kind, body):
        """The driver cannot parse the suffix that Debian gives the version."""
        return re.sub(rb"^(server_version\0[\d.]+)[^\0]*", rb"\1", body) if kind == b"S" else body

    class Session(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection((pooler["host"], pooler["port"])) as server:
                length = self.request.recv(4, socket.MSG_WAITALL)
                server.sendall(length + self.request.recv(struct.unpack("!i", length)[0] - 4, socket.MSG_WAITALL))
                threading.Thread(target=_relay, args=[server, self.request, from_server], daemon=True).start()
                _relay(self.request, server, from_client)

    listener = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Session)
    listener.daemon_threads = True
    with serving(listener):
        yield listener.server_address[1], copies
