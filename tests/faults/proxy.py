"""A TCP proxy on loopback that does something once, at a chosen point in the traffic."""

import selectors
import socket
import socketserver
from contextlib import suppress


class Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), Relay)
        self.target, self.port = ("127.0.0.1", port), self.server_address[1]
        self.passed, self.trap = 0, None

    def arm(self, point, action):
        """
        :param point: a number of bytes, or bytes to look out for
        :param action: runs just after that point, and returns true to cut the connection there
        """
        self.passed, self.trap = 0, (point, action)

    def cuts_after(self, block):
        self.passed += len(block)
        point, action = self.trap or (None, None)
        if action is None or not (self.passed >= point if isinstance(point, int) else point in block):
            return False
        self.trap = None
        return action()


class Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with (
            suppress(OSError),
            socket.create_connection(self.server.target) as far,
            selectors.DefaultSelector() as selector,
        ):
            for one, other in ((self.request, far), (far, self.request)):
                one.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                selector.register(one, selectors.EVENT_READ, other)
            while True:
                for key, _ in selector.select():
                    block = key.fileobj.recv(4_096)
                    key.data.sendall(block)
                    if not block or self.server.cuts_after(block):
                        return
