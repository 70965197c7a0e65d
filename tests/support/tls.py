"""A database that takes only TLS, and only with a client's certificate."""

import ipaddress
import os
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from bookshop_local.postgres import private_folder, unprivileged

RULES = "hostssl secure all 127.0.0.1/32 scram-sha-256 clientcert=verify-full\nhost secure all all reject\n"


def issue(folder, name, issuer=None):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    issuer_name, issuer_key = issuer or (subject, key)
    certificate = (
        x509.CertificateBuilder(
            issuer_name, subject, key.public_key(), x509.random_serial_number(), now - timedelta(1), now + timedelta(1)
        )
        .add_extension(x509.BasicConstraints(ca=not issuer, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), critical=False)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key()), critical=False)
        .add_extension(x509.KeyUsage(True, *[False] * 4, not issuer, *[False] * 3), critical=True)
        .sign(issuer_key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    (folder / f"{name}.crt").write_bytes(certificate.public_bytes(pem))
    (key_file := folder / f"{name}.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    key_file.chmod(0o600)
    if owner := unprivileged():
        os.chown(key_file, owner["user"], owner["group"])
    return subject, key


@contextmanager
def tls_database(stack):
    """Yields its parameters for libpq."""
    folder, rules = private_folder(stack.folder / "tls"), stack.postgres.folder / "data/pg_hba.conf"
    authority = issue(folder, "authority")
    issue(folder, "server", authority), issue(folder, "secure", authority)
    stack.postgres.ensure_database("secure", "secure", "secure-password")
    files = {"ca": "authority.crt", "cert": "server.crt", "key": "server.key"}
    usual_rules = rules.read_text()

    def configure(text, ssl):
        rules.write_text(text)
        with stack.postgres.as_superuser() as connection:
            for kind, name in files.items():
                connection.execute(f"alter system set ssl_{kind}_file = '{folder / name}'")
            connection.execute(f"alter system set ssl = {ssl}")
            connection.execute("select pg_reload_conf(), pg_sleep(0.3)")

    configure(RULES + usual_rules, "on")
    try:
        yield stack.warehouse | {
            **{"dbname": "secure", "user": "secure", "password": "secure-password", "sslmode": "verify-full"},
            **{"sslrootcert": f"{folder}/authority.crt", "sslcert": f"{folder}/secure.crt"},
            "sslkey": f"{folder}/secure.key",
        }
    finally:
        configure(usual_rules, "off")
