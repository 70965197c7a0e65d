"""Puts a server on loopback at a distance: a proxy, in a process of its own, that holds back what a client sends."""

import queue
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress

_BLOCK_BYTES = 2**20


@contextmanager
def at_a_distance(port, seconds):
    """Yields another port, through which each round trip takes this much longer."""
    with subprocess.Popen([sys.executable, __file__, str(port), str(seconds)], stdout=subprocess.PIPE) as proxy:
        try:
            yield int(proxy.stdout.readline())
        finally:
            proxy.kill()


def _relay(source, target, seconds):
    """Blocks wait side by side, so the delay does not limit how much is sent."""
    on_the_way = queue.Queue(64)

    def deliver():
        with suppress(OSError):
            while (sent := on_the_way.get())[1]:
                time.sleep(max(sent[0] + seconds - time.monotonic(), 0))
                target.sendall(sent[1])
            target.shutdown(socket.SHUT_WR)

    threading.Thread(target=deliver, daemon=True).start()
    with suppress(OSError):
        while block := source.recv(_BLOCK_BYTES):
            on_the_way.put((time.monotonic(), block)) if seconds else target.sendall(block)
    on_the_way.put((0, b""))


if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", 0)) as listener:
        print(listener.getsockname()[1], flush=True)
        while True:
            near, far = listener.accept()[0], socket.create_connection(("127.0.0.1", int(sys.argv[1])))
            for one, other, delay in ((near, far, float(sys.argv[2])), (far, near, 0)):
                one.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=_relay, args=[one, other, delay], daemon=True).start()
