"""Where dbt builds: in `staging` and `marts`, or in a developer's own schemas."""

from __future__ import annotations

import re

DEVELOPER_SETTING = "BOOKSHOP_DEVELOPER"


def target_for(developer: str | None) -> tuple[str, str]:
    """The name and the schema of dbt's target, from which `macros/schemas.sql` names each model's schema."""
    if not developer:
        return "warehouse", "marts"
    return "developer", "dev_" + re.sub(r"\W", "_", developer.lower())
