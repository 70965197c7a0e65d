"""Registers Bookshop's connection types. Every Airflow process reads this, so it imports nothing."""

from __future__ import annotations

from typing import Any


def _field(label: str, description: str, kind: str = "string", **schema: Any) -> dict[str, Any]:
    return {"label": label, "description": description, "schema": {"type": [kind, "null"], **schema}}


_API_FIELDS = {
    "api_version": _field("API version", "Sent as X-Api-Version. The default is v2."),
    "console_url": _field("Console URL", 'What the "Bookshop console" button opens.'),
    "key_header": _field("Header for the token", "Such as X-Api-Key. The default is Authorization: Bearer."),
    "oauth_url": _field("OAuth token URL", "Where to get tokens with the client's id and secret."),
    "oauth_client_in": _field(
        "OAuth client is sent in", "The default is basic, which is HTTP's Basic authentication.", enum=["basic", "body"]
    ),
    "scope": _field("OAuth scope", "The rights to ask for."),
    "refresh_token": _field("OAuth refresh token", "Only for the refresh grant.", format="password"),
    # Any header may hold a key, and Airflow masks an extra only if its name says so.
    "secret_headers": _field("Other headers", 'Sent with each request, as in {"X-Shop-Key": "…"}.', "object"),
    "timeout": _field("Timeout", "Seconds for each request. The default is 30.", "number"),
    "max_concurrency": _field("Requests at once", "The default is 8.", "integer"),
}
_STORAGE_FIELDS = {
    "bucket": _field("Bucket", "Where partners put their files."),
    "region_name": _field("Region", "Such as eu-west-2."),
    "endpoint_url": _field("Endpoint URL", "Only for a store that is not Amazon's own."),
    "role_arn": _field("Role to assume", "Its ARN."),
}
_WAREHOUSE_FIELDS = {
    "sslmode": _field(
        "TLS mode", "libpq's sslmode.", enum=["disable", "allow", "prefer", "require", "verify-ca", "verify-full"]
    ),
    "sslrootcert": _field("Certificate authority's file", "A path wherever tasks run."),
    "sslcert": _field("Client certificate's file", "A path wherever tasks run."),
    "sslkey": _field("Client key's file", "A path wherever tasks run."),
    "iam": _field("Log in with IAM", "For RDS, in place of a password.", "boolean"),
    "aws_conn_id": _field("AWS connection for IAM", "The default is aws_default."),
}
_PGP_FIELDS = {
    "private_key": _field("Our private key", "Armoured, for files that are encrypted to it.", format="multiline"),
    "signer_key": _field("Their public key", "Armoured. With it, each file must be signed.", format="multiline"),
}


def get_provider_info() -> dict[str, Any]:
    return {
        "package-name": "airflow-provider-bookshop",
        "name": "Bookshop",
        "description": "Loads a shop's API and its partners' files into PostgreSQL.",
        "connection-types": [
            {
                "connection-type": "bookshop",
                "hook-class-name": "bookshop.BookshopApiHook",
                "hook-name": "Bookshop API",
                "ui-field-behaviour": {
                    "hidden-fields": ["schema", "port"],
                    "relabeling": {
                        "host": "API base URL",
                        "password": "Token, password or OAuth client secret",
                        "login": "User or OAuth client id, if there is one",
                    },
                    "placeholders": {"host": "https://api.example.com", "extra": '{"paging": "link"}'},
                },
                "conn-fields": _API_FIELDS,
            },
            {
                "connection-type": "bookshop_storage",
                "hook-class-name": "bookshop.BookshopStorageHook",
                "hook-name": "Bookshop storage",
                "ui-field-behaviour": {
                    "hidden-fields": ["host", "schema", "port"],
                    "relabeling": {"login": "AWS access key ID", "password": "AWS secret access key"},
                    "placeholders": {},
                },
                "conn-fields": _STORAGE_FIELDS,
            },
            {
                "connection-type": "bookshop_warehouse",
                "hook-class-name": "bookshop.BookshopWarehouseHook",
                "hook-name": "Bookshop warehouse",
                "ui-field-behaviour": {
                    "hidden-fields": [],
                    "relabeling": {"schema": "Database", "login": "User"},
                    "placeholders": {"port": "5432"},
                },
                "conn-fields": _WAREHOUSE_FIELDS,
            },
            {
                "connection-type": "bookshop_pgp",
                "hook-class-name": "bookshop.BookshopPgpHook",
                "hook-name": "Bookshop PGP keys",
                "ui-field-behaviour": {
                    "hidden-fields": ["host", "schema", "port", "login"],
                    "relabeling": {"password": "Passphrase"},
                    "placeholders": {},
                },
                "conn-fields": _PGP_FIELDS,
            },
        ],
    }
