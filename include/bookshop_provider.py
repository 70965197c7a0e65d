"""Registers Bookshop's connection types. Every Airflow process reads this, so it imports nothing."""

from __future__ import annotations

from typing import Any


def _fields(**labels: tuple[str, str]) -> dict[str, Any]:
    return {
        name: {"label": label, "description": description, "schema": {"type": ["string", "null"]}}
        for name, (label, description) in labels.items()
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
                        "password": "Bearer token",
                        "login": "Login (only for Basic authentication)",
                    },
                    "placeholders": {"host": "https://api.example.com", "extra": '{"paging": "link"}'},
                },
                "conn-fields": _fields(
                    api_version=("API version", "Sent as X-Api-Version. The default is v2."),
                    console_url=("Console URL", 'What the "Bookshop console" button opens.'),
                ),
            },
            {
                "connection-type": "bookshop_storage",
                "hook-class-name": "bookshop.BookshopStorageHook",
                "hook-name": "Bookshop storage",
                "ui-field-behaviour": {
                    "hidden-fields": ["host", "schema", "port"],
                    "relabeling": {"login": "AWS access key ID", "password": "AWS secret access key"},
                    "placeholders": {"extra": '{"region_name": "eu-west-2"}'},
                },
                "conn-fields": _fields(bucket=("Bucket", "Where partners put their files.")),
            },
            {
                "connection-type": "bookshop_warehouse",
                "hook-class-name": "bookshop.BookshopWarehouseHook",
                "hook-name": "Bookshop warehouse",
                "ui-field-behaviour": {
                    "hidden-fields": [],
                    "relabeling": {"schema": "Database", "login": "User"},
                    "placeholders": {"port": "5432", "extra": '{"sslmode": "require"}'},
                },
            },
        ],
    }
