"""Files on an FTP server, over TLS unless its connection says otherwise."""

from __future__ import annotations

import calendar
import ftplib
import posixpath
import re
import socket
import ssl
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from bookshop_ingest.common.errors import NotFound, Outage, Refusal
from bookshop_ingest.common.limits import MIB
from bookshop_ingest.sources.files.servers import SETTLING_TIME, TIMEOUT_SECONDS, Entry, Server, unreadable_folder

# Latin-1 maps every byte to a character, so a name in any code page goes back to the server as it came.
_ANY_BYTES = "latin-1"
# Some servers answer NLST in an empty folder with an error. Only its words set that apart from a denial.
_NO_FILES = re.compile(r"(450|550).*(no .*found|not found|no such|cannot find|empty)", re.IGNORECASE)
# vsftpd lists a folder that it cannot read as empty, and says so only in its closing reply.
_FAILED_LISTING = "failed to open directory"
_SECONDS_BETWEEN_LOOKS = 3.0
_FURTHEST_ZONE_SECONDS = 15 * 3600
_ZONE_STEP_SECONDS = 15 * 60


@dataclass(frozen=True, kw_only=True)
class FtpAccount:
    """Where and how to log in.

    :param authority: the certificates to trust, as PEM, in place of the system's
    """

    host: str
    port: int
    user: str
    password: str = field(repr=False)
    tls: bool = True
    passive: bool = True
    authority: str | None = None


class _ResumingFtps(ftplib.FTP_TLS):
    """An FTPS client whose data connections resume the control connection's TLS session.

    vsftpd and FileZilla accept no others.
    """

    def ntransfercmd(self, cmd: str, rest: int | str | None = None) -> tuple[socket.socket, int | None]:
        plain, size = ftplib.FTP.ntransfercmd(self, cmd, rest)
        assert isinstance(self.sock, ssl.SSLSocket)
        return self.context.wrap_socket(plain, server_hostname=self.host, session=self.sock.session), size


class FtpServer(Server):
    def __init__(self, account: FtpAccount) -> None:
        super().__init__(f"ftp://{account.user}@{account.host}:{account.port}")
        self._account = account
        self._session: ftplib.FTP | None = None
        self._used_at = 0.0
        self._has_mlsd = False
        self._closing_reply = ""
        self.callback(self._hang_up)

    def home_folder(self) -> str:
        return self._client.pwd().encode(_ANY_BYTES).decode()

    def entries(self, folder: bytes) -> Iterator[Entry]:
        # The folder is entered first, as servers differ on path arguments.
        self._client.cwd(folder.decode(_ANY_BYTES))
        try:
            listed = dict(map(_name_and_facts, self._listing("MLSD", folder)))
            self._has_mlsd = True
        except ftplib.error_perm:  # The server lacks MLSD, or denies it.
            listed = {name: {} for name in self._names(folder)}
        for name, facts in listed.items():
            path, kind = posixpath.join(folder, name.encode(_ANY_BYTES)), facts.get("type")
            if name in (".", "..") or kind in ("cdir", "pdir"):
                continue
            if kind == "dir":
                yield Entry(path, is_folder=True)
            elif kind == "file" and facts.keys() >= {"size", "modify"}:
                yield Entry(path, size=int(facts["size"]), modified=_epoch_seconds(facts["modify"]))
            else:
                yield from self._file_or_folder(path)

    def growing(self, entries: Sequence[Entry]) -> set[Entry]:
        """Also watch the recent files for a change, since an FTP server's times may be those of any zone."""
        growing, started, now = super().growing(entries), time.monotonic(), time.time()
        recent = [each for each in entries if each not in growing and abs(now - each.modified) < _FURTHEST_ZONE_SECONDS]
        watched = {each: self._seconds_to_watch(now - each.modified) for each in recent}
        while watched:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            waited, changed = time.monotonic() - started, set(filter(self._has_changed, watched))
            growing |= changed
            watched = {each: seconds for each, seconds in watched.items() if seconds > waited and each not in changed}
        return growing

    def _seconds_to_watch(self, apparent_age: float) -> float:
        """How long a file must yet stay unchanged, to have been still for a minute in whichever zone the server is.

        An upload may stall between two looks. A server with MLSD promises UTC, so there a second look is enough.
        """
        if self._has_mlsd:
            return 0
        minute = SETTLING_TIME.total_seconds()
        # The server's clock may also be a little ahead, so the age in the nearest zone may be below zero.
        least_age = (apparent_age + minute) % _ZONE_STEP_SECONDS - minute
        return minute - max(least_age, 0)

    def _has_changed(self, listed: Entry) -> bool:
        try:
            return self._size(listed.path) != listed.size
        except ftplib.error_perm:  # It has gone, or the server denies SIZE. A fresh listing tells which.
            return listed not in list(self.entries(posixpath.dirname(listed.path)))

    def _listing(self, command: str, folder: bytes) -> list[str]:
        """The lines that MLSD, NLST or LIST returns for a folder, which must have been entered."""
        lines = b"".join(self._transfer(command)).splitlines()
        if _FAILED_LISTING in self._closing_reply:
            raise unreadable_folder(self.origin + Entry(folder).key)
        return [line.decode(_ANY_BYTES) for line in lines if line]

    def _names(self, folder: bytes) -> list[str]:
        try:
            return [posixpath.basename(name) for name in self._listing("NLST", folder)]
        except (ftplib.error_perm, ftplib.error_temp) as error:
            if _NO_FILES.match(str(error)):
                return []
            if isinstance(error, ftplib.error_temp):
                raise
            raise self._denied("NLST") from None

    def _file_or_folder(self, path: bytes) -> Iterator[Entry]:
        """Find out what a path is when the listing does not say. Yields nothing for a broken link."""
        with suppress(ftplib.error_perm):
            self._client.cwd(path.decode(_ANY_BYTES))
            yield Entry(path, is_folder=True)
            return
        with suppress(ftplib.error_perm):
            yield self.look_up(path)
            return
        # It has no size and cannot be entered. In LIST's lines, a link ends in its target, and all else in its name.
        folder, name = posixpath.split(path)
        self._client.cwd(folder.decode(_ANY_BYTES))
        for line in self._listing("LIST", folder):
            if line.endswith(f" {name.decode(_ANY_BYTES)}") and not line.startswith("l"):
                if not (line.startswith("d") or "<DIR>" in line):
                    raise self._denied("SIZE")
                yield Entry(path, is_folder=True)

    def look_up(self, path: bytes) -> Entry:
        size = self._size(path)
        try:
            reply = self._client.voidcmd(f"MDTM {path.decode(_ANY_BYTES)}")
        except ftplib.error_perm:
            self._size(path)  # This raises if the file has just gone.
            raise self._denied("MDTM") from None
        return Entry(path, size=size, modified=_epoch_seconds(reply[4:]))

    def _size(self, path: bytes) -> int:
        return self._client.size(path.decode(_ANY_BYTES)) or 0

    def _denied(self, command: str) -> Refusal:
        return Refusal(
            f"{self.origin} denies {command}, without which new and changed files cannot be told; "
            "ask its owner to allow that command"
        )

    def blocks(self, entry: Entry) -> Iterator[bytes]:
        return self._transfer(f"RETR {entry.path.decode(_ANY_BYTES)}")

    def _transfer(self, command: str) -> Iterator[bytes]:
        client = self._client
        channel = client.transfercmd(command)
        # An interrupted transfer leaves unread replies, which later commands would take for their own. So the session
        # is kept for reuse only once the transfer has ended well.
        self._session = None
        try:
            with channel:
                with channel.makefile("rb") as stream:
                    yield from iter(lambda: stream.read(MIB), b"")
                if isinstance(channel, ssl.SSLSocket):
                    # Not every server shuts TLS down properly. Its reply, read below, says whether all was sent.
                    with suppress(OSError):
                        channel.unwrap()
            self._closing_reply = client.voidresp()
        except BaseException:
            client.close()
            raise
        self._session = client

    @property
    def _client(self) -> ftplib.FTP:
        # Servers hang up on a client that is silent, as this one is while a large file loads.
        if time.monotonic() - self._used_at > TIMEOUT_SECONDS:
            self._hang_up()
        self._session, self._used_at = self._session or self._log_in(), time.monotonic()
        return self._session

    def _log_in(self) -> ftplib.FTP:
        account = self._account
        client = ftplib.FTP(timeout=TIMEOUT_SECONDS, encoding=_ANY_BYTES)
        if account.tls:
            client = _ResumingFtps(context=self._tls_context(), timeout=TIMEOUT_SECONDS, encoding=_ANY_BYTES)
        self.callback(client.close)
        client.connect(account.host, account.port)
        if isinstance(client, ftplib.FTP_TLS):
            try:
                client.auth()
            except ftplib.error_perm:
                raise Refusal(
                    f"{self.origin} offers no TLS; ask its owner for that or for SFTP, or accept that all goes in the "
                    "clear by setting the connection's extra tls to false"
                ) from None
        try:
            client.login(*(each.encode().decode(_ANY_BYTES) for each in (account.user, account.password)))
        except ftplib.error_perm:
            needs_tls = "" if account.tls else ", and whether the server demands TLS"
            raise Refusal(f"{self.origin} refused the login; check the user and the password{needs_tls}") from None
        if isinstance(client, ftplib.FTP_TLS):
            client.prot_p()
        client.voidcmd("TYPE I")
        client.set_pasv(account.passive)
        return client

    def _tls_context(self) -> ssl.SSLContext:
        try:
            return ssl.create_default_context(cadata=self._account.authority)
        except (ssl.SSLError, TypeError):
            raise Refusal("The connection's extra ca_cert is no certificate; give it whole, as PEM") from None

    def _hang_up(self) -> None:
        session, self._session = self._session, None
        if session:
            session.close()

    @contextmanager
    def errors(self, name: str) -> Iterator[None]:
        try:
            yield
        except ssl.SSLCertVerificationError as error:
            raise Refusal(
                f"The certificate of {self.origin} is not trusted ({error.verify_message}); ask its owner, and if they "
                "sign their own, put that in the connection's extra ca_cert"
            ) from None
        except ftplib.error_perm as error:
            if str(error).startswith("550"):
                raise NotFound(f"{name} is not on the server, or is denied; check the path and the rights") from None
            raise Refusal(f"The server refused a command for {name}; ask its owner", str(error)) from None
        except (ftplib.Error, OSError, EOFError) as error:
            self._hang_up()
            raise Outage(f"{name} could not be read ({type(error).__name__}); try again", str(error)) from None


def _name_and_facts(line: str) -> tuple[str, dict[str, str]]:
    """Parse a line of an MLSD listing, such as `type=file;size=12; a.csv`."""
    facts, _, name = line.partition(" ")
    return name, dict(fact.lower().partition("=")[::2] for fact in facts.split(";"))


def _epoch_seconds(moment: str) -> int:
    """Parse an FTP timestamp (RFC 3659) as UTC, which it should be."""
    return calendar.timegm(time.strptime(moment.strip()[:14], "%Y%m%d%H%M%S"))
