"""OAuth tokens, and what can keep them."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol


@dataclass(frozen=True)
class Tokens:
    """An access token, and what is needed to renew it.

    :param renew_at: in seconds since 1970
    :param client: a hash of the credentials that got them, so that a change to those is put to the test at once
    """

    access: str = field(repr=False)
    refresh: str | None = field(repr=False)
    renew_at: float | None
    client: str | None = field(default=None, repr=False)

    @property
    def is_fresh(self) -> bool:
        return self.renew_at is None or time.time() < self.renew_at


class Vault(Protocol):
    def update(self, pasted: str, renew: Callable[[Tokens | None], Tokens]) -> Tokens:
        """Replace the tokens that descend from a pasted refresh token, while no one else can."""
