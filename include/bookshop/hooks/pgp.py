"""The hook for PGP keys."""

from __future__ import annotations

from airflow.sdk import BaseHook

from bookshop_ingest import PgpKeys


class BookshopPgpHook(BaseHook):
    """The keys for a partner's encrypted or signed files. It takes a connection of any type."""

    conn_name_attr = "conn_id"
    default_conn_name = "bookshop_pgp_default"
    conn_type = "bookshop_pgp"
    hook_name = "Bookshop PGP keys"

    def __init__(self, conn_id: str = default_conn_name) -> None:
        super().__init__()
        self.conn_id = conn_id

    def get_conn(self) -> PgpKeys:
        connection = self.get_connection(self.conn_id)
        private_key, signer_key = (connection.extra_dejson.get(name) or None for name in ("private_key", "signer_key"))
        return PgpKeys(passphrase=connection.password, private_key=private_key, signer_key=signer_key)


def pgp_keys(conn_id: str | None) -> PgpKeys | None:
    """The PGP keys in the connection that `pgp_conn_id=` names, or None if it names none."""
    return None if conn_id is None else BookshopPgpHook(conn_id).get_conn()
