"""Where refresh tokens that rotate are kept."""

from __future__ import annotations

import base64
import hmac
from collections.abc import Callable
from dataclasses import dataclass

import msgspec
from cryptography.fernet import Fernet

from bookshop_ingest.ledger import schema, tokens
from bookshop_ingest.postgres.database import Warehouse, locked_transaction, translated_errors
from bookshop_ingest.sources.api.tokens import Tokens


@dataclass(frozen=True)
class WarehouseVault:
    """Keeps tokens in the ledger, encrypted.

    The row's id and its key both derive from the token that the user pasted. So the warehouse alone reveals nothing,
    and pasting a new token starts afresh.
    """

    warehouse: Warehouse

    def update(self, pasted: str, renew: Callable[[Tokens | None], Tokens]) -> Tokens:
        token_id = hmac.digest(pasted.encode(), b"bookshop token id", "sha256").hex()
        cipher = Fernet(base64.urlsafe_b64encode(hmac.digest(pasted.encode(), b"bookshop token key", "sha256")))
        # It has a connection of its own, since a spent token must be replaced even if the load is rolled back.
        with self.warehouse.with_parameters().connect() as connection, translated_errors("Keeping the API's token"):
            schema.upgrade_ledger(connection)
            with locked_transaction(connection, f"token {token_id}"):
                sealed = tokens.read_for_update(connection, token_id)
                renewed = renew(msgspec.json.decode(cipher.decrypt(sealed), type=Tokens) if sealed else None)
                tokens.save(connection, token_id, cipher.encrypt(msgspec.json.encode(renewed)))
        return renewed
