"""How dbt reaches the warehouse, and how its builds take turns there."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from cosmos import ProfileConfig
from cosmos.profiles import PostgresUserPasswordProfileMapping

from bookshop import WAREHOUSE_CONN_ID, BookshopWarehouseHook
from bookshop_ingest.postgres.database import libpq_environment, locked_transaction
from bookshop_marts.target import DEVELOPER_SETTING, target_for

_IN_PROFILE = ("host", "port", "user", "password", "dbname")


class WarehouseMapping(PostgresUserPasswordProfileMapping):  # type: ignore[misc]
    """Gives dbt just what the loads connect with, which includes certificates and an IAM token."""

    @cached_property
    def _parameters(self) -> dict[str, Any]:
        return BookshopWarehouseHook(self.conn_id).warehouse.current_parameters()

    def get_dbt_value(self, name: str) -> Any:
        # dbt demands a password even where a certificate is the login.
        return self._parameters.get(name, {"password": "", "port": 5432}.get(name))

    @property
    def env_vars(self) -> dict[str, str]:
        """dbt's profile has room for only some of libpq's settings, but libpq reads them from the environment too."""
        others = {name: value for name, value in self._parameters.items() if name not in _IN_PROFILE}
        return {**super().env_vars, **libpq_environment(others)}


@dataclass
class WarehouseProfile(ProfileConfig):  # type: ignore[misc]
    """Cosmos runs dbt within `ensure_profile`, so that is where a build waits for its turn.

    Two builds of one model would break each other, as both use the same temporary names. Tasks that build one model
    each share the lock, and one that builds them all needs it alone.
    """

    builds_everything: bool = False

    @contextmanager
    def ensure_profile(
        self, desired_profile_path: Path | None = None, use_mock_values: bool = False
    ) -> Iterator[tuple[Path, dict[str, str]]]:
        with (
            BookshopWarehouseHook().warehouse.connect() as connection,
            locked_transaction(connection, "dbt builds", is_shared=not self.builds_everything),
            super().ensure_profile(desired_profile_path, use_mock_values) as profile,
        ):
            yield profile


def warehouse_profile(*, builds_everything: bool = False) -> WarehouseProfile:
    target, schema = target_for(os.environ.get(DEVELOPER_SETTING))
    return WarehouseProfile(
        profile_name="bookshop",
        target_name=target,
        profile_mapping=WarehouseMapping(conn_id=WAREHOUSE_CONN_ID, profile_args={"schema": schema}),
        builds_everything=builds_everything,
    )
