"""Keys and messages that GnuPG makes."""

import subprocess
import tempfile
from contextlib import contextmanager

from bookshop_local import packages

PASSPHRASE = "correct horse battery"


class GnuPG:
    """It has a key for each of `shop`, `bank` and `stranger`."""

    def __init__(self, home):
        self._command = [packages.program("gpg", "gnupg"), "--homedir", home, "--batch", "--pinentry-mode", "loopback"]
        for name, algorithm in {"shop": "default", "bank": "future-default", "stranger": "future-default"}.items():
            self.run("--quick-generate-key", name, algorithm, "default", "never")

    def run(self, *arguments, content=b""):
        command = [*self._command, "--passphrase", PASSPHRASE, *arguments]
        return subprocess.run(command, input=content, capture_output=True, check=True).stdout

    def encrypt(self, content, *arguments, to="shop", signer=None):
        signing = ["--sign", "--local-user", signer] if signer else []
        content = content.encode() if isinstance(content, str) else content
        return self.run("--encrypt", "--recipient", to, *signing, *arguments, content=content)

    def private_key(self, name="shop"):
        return self.run("--armor", "--export-secret-keys", name).decode()

    def public_key(self, name="bank"):
        return self.run("--armor", "--export", name).decode()


@contextmanager
def gnupg():
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        with open(f"{home}/gpg-agent.conf", "w") as settings:
            settings.write("s2k-count 65536\n")
        try:
            yield GnuPG(home)
        finally:
            subprocess.run(["gpgconf", "--homedir", home, "--kill", "gpg-agent"], check=True)
