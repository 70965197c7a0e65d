"""OpenSSH on loopback, which lets the current user in with a key of the test's own."""

import getpass
import os
import socket
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

from bookshop_local import packages
from bookshop_local.ports import free_port
from bookshop_local.processes import Process, stop, wait_until

CONFIG = """
ListenAddress 127.0.0.1:{port}
HostKey {folder}/host
AuthorizedKeysFile {folder}/user.pub
PidFile none
StrictModes no
UsePAM no
PasswordAuthentication no
Subsystem sftp internal-sftp -d {folder}/home
"""


@contextmanager
def sftp_server(folder):
    """Yields the fields of a connection whose own folder is `folder/home`."""
    sshd, port = packages.program("sshd", "openssh-server"), free_port()
    (folder / "home").mkdir()
    for name in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
    (folder / "config").write_text(CONFIG.format(port=port, folder=folder))
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # The service would make it, and root's sshd will not start without.
    process = Process("OpenSSH", [sshd, "-D", "-e", "-f", folder / "config"], folder / "sshd.log")

    def answers():
        process.check()
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    try:
        wait_until(answers, "OpenSSH")
        keys = {"private_key": (folder / "user").read_text(), "host_key": (folder / "host.pub").read_text()}
        extra = keys | {"look_for_keys": "false"}
        yield {"conn_type": "sftp", "host": "127.0.0.1", "port": port, "login": getpass.getuser(), "extra": extra}
    finally:
        stop([process])
