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
from bookshop_ingest import locked_transaction
from bookshop_marts.connection import PROFILE_DEFAULTS, environment_variables
from bookshop_marts.target import DEVELOPER_SETTING, target_for


class WarehouseMapping(PostgresUserPasswordProfileMapping):  # type: ignore[misc]
    """Gives dbt just what the loads connect with, which includes certificates and an IAM token."""

    @cached_property
    def _parameters(self) -> dict[str, Any]:
        return BookshopWarehouseHook(self.conn_id).warehouse.current_parameters()

    def get_dbt_value(self, name: str) -> Any:
        return self._parameters.get(name, PROFILE_DEFAULTS.get(name))

    @property
    def env_vars(self) -> dict[str, str]:
        return {**super().env_vars, **environment_variables(self._parameters)}


@dataclass
class WarehouseProfile(ProfileConfig):  # type: ignore[misc]
    """A profile that also makes dbt's builds take turns, by holding a lock in the warehouse.

    Two builds of one model would break each other, as both use the same temporary names. Tasks that build one model
    each share the lock, and one that builds them all needs it alone. It is taken in `ensure_profile` because Cosmos
    runs dbt within that.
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
