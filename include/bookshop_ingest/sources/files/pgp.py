"""Decrypting and verifying PGP messages. GnuPG does the work, as it reads the output of old and new programs alike."""

from __future__ import annotations

import logging
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.common.limits import MIB, UNPACKING_RATIO
from bookshop_ingest.common.options import PgpKeys

# A PGP message starts with the first line of its ASCII armour, or with the tag, length and version of one of these
# packets (RFC 9580).
_MESSAGE = re.compile(
    rb"(\xef\xbb\xbf)?\s*-----BEGIN PGP (SIGNED )?MESSAGE-----"
    rb"|(\x84.|\x85..|\xc1[\x00-\xbf]|\xc1[\xc0-\xdf].)[\x03\x06]"  # A session key, for a public key.
    rb"|[\x8c\xc3].[\x04-\x06][\x01-\x7f]"  # A session key, for a passphrase.
    rb"|[\xa8\xca]\x03PGP|[\x90\xc4]\x0d\x03|\xa3[\x01-\x03]",  # A marker, a signature, and compressed content.
    re.DOTALL,
)
# By default the agent spends a second on protecting a key that it keeps only for this run.
_AGENT_SETTINGS = "s2k-count 4194304\ndisable-scdaemon\n"
# This status line gives the kind of integrity packet, the cipher, and the mode that may stand in for that packet.
_NO_INTEGRITY_PACKET = re.compile(r"^\[GNUPG:\] DECRYPTION_INFO 0 \d+( 0\b|$)", re.MULTILINE)
_SIGNS_OF_DAMAGE = {"ERROR", "NODATA", "UNEXPECTED", "BADMDC", "BADARMOR", "DECRYPTION_FAILED"}


def is_pgp(start: bytes) -> bool:
    return bool(_MESSAGE.match(start))


class Keyring(ExitStack):
    """A private home for GnuPG, made at its first use and removed on closing."""

    def __init__(self, keys: PgpKeys | None) -> None:
        super().__init__()
        self._keys = keys
        self._signers: list[str] = []

    @property
    def demands_signature(self) -> bool:
        return bool(self._keys and self._keys.signer_key)

    def decrypt(self, name: str, message: IO[bytes], write: Callable[[bytes], None], most_bytes: int) -> None:
        """Decrypt a message, passing each block to `write`.

        If this raises, discard what was written: a message is verified only at its end.
        """
        if not self._keys:
            raise Refusal(f"{name} is encrypted or signed with PGP; pass pgp_conn_id= a connection that has the key")

        def take(block: bytes) -> bool:
            write(block)
            return False  # The library would otherwise keep all of it in memory too.

        self._gpg.on_data = take
        flags = ["--max-output", str(most_bytes), *(() if self.demands_signature else ["--skip-verify"])]
        # python-gnupg sends each character as one byte, and GnuPG expects those of UTF-8.
        passphrase = (self._keys.passphrase or "").encode().decode(self._gpg.encoding)
        # The message is passed as a file. Given a stream, python-gnupg loses GnuPG's status whenever GnuPG stops
        # reading early.
        with message, tempfile.NamedTemporaryFile(dir=self._gpg.gnupghome) as copy:
            shutil.copyfileobj(message, copy, MIB)
            copy.flush()
            result = self._gpg.decrypt(b"", passphrase=passphrase or None, extra_args=[*flags, copy.name])
        if result.on_data_failure:
            raise result.on_data_failure
        if problem := self._problem(result):
            raise Refusal(f"{name} {problem}")

    def _problem(self, result: Any) -> str | None:
        """Say what went wrong, going by GnuPG's status lines. Returns None if the message is sound."""
        statuses = set(re.findall(r"^\[GNUPG:\] (\w+)", result.stderr, re.MULTILINE))
        is_encrypted = bool(statuses & {"ENC_TO", "NEED_PASSPHRASE_SYM", "BEGIN_DECRYPTION"})
        if is_encrypted and "PLAINTEXT" not in statuses and "NODATA" not in statuses:
            if re.search(r"Bad passphrase|Bad session key|No passphrase|can't get input", result.stderr):
                return "cannot be decrypted with this passphrase; correct the password of the PGP connection"
            if "NO_SECKEY" in statuses and "DECRYPTION_KEY" not in statuses:
                return (
                    "is encrypted for another key; check the PGP connection's private_key, or send them the public one"
                )
        if "--max-output" in result.stderr:
            return f"unpacks to over {UNPACKING_RATIO:,} times its size; ask for it packed only once"
        if _NO_INTEGRITY_PACKET.search(result.stderr):
            return (
                "has no integrity packet, so a change to it would not show; "
                "ask the sender to turn on their PGP program's integrity protection, which is also called MDC"
            )
        if "BADSIG" in statuses:
            return "has a bad signature, so it was changed after it was signed; ask for the file again"
        is_whole = "PLAINTEXT" in statuses and ("DECRYPTION_OKAY" in statuses or not is_encrypted)
        if is_whole and self.demands_signature and not ("GOODSIG" in statuses and self._is_by_signer(result)):
            return "has no valid signature of the PGP connection's signer_key; ask the sender, or renew that key"
        # GnuPG also fails for a further signature whose key it lacks, though our signer's is enough.
        has_only_an_unknown_signer = "NO_PUBKEY" in statuses and not statuses & _SIGNS_OF_DAMAGE
        if not is_whole or (result.returncode and not has_only_an_unknown_signer):
            return "fails PGP's integrity check, so it is damaged or cut short; ask for the file again"
        return None

    def _is_by_signer(self, result: Any) -> bool:
        return any(each.get("pubkey_fingerprint") in self._signers for each in result.sig_info.values())

    @cached_property
    def _gpg(self) -> Any:
        assert self._keys
        home = self.enter_context(tempfile.TemporaryDirectory(prefix="gnupg-", ignore_cleanup_errors=True))
        Path(home, "gpg-agent.conf").write_text(_AGENT_SETTINGS)
        try:
            import gnupg

            logging.getLogger("gnupg").disabled = True  # It logs the start of each key that it imports.
            gpg = gnupg.GPG(gnupghome=home, options=["--no-auto-key-retrieve", "--pinentry-mode", "loopback"])
        except (ImportError, OSError):
            raise Refusal("PGP needs GnuPG; install the package gnupg, and python-gnupg for Python") from None
        self.callback(subprocess.run, ["gpgconf", "--homedir", home, "--kill", "gpg-agent"], capture_output=True)
        gpg.buffer_size = MIB
        if self._keys.private_key and not gpg.import_keys(self._keys.private_key).sec_imported:
            raise _no_key("private_key", "--export-secret-keys")
        if self._keys.signer_key:
            self._signers = gpg.import_keys(self._keys.signer_key).fingerprints
            if not self._signers:
                raise _no_key("signer_key", "--export")
        return gpg


def _no_key(extra: str, flag: str) -> Refusal:
    return Refusal(f"The PGP connection's {extra} is no such key; give all that `gpg --armor {flag}` prints")
