"""What `bookshop_repair` can do to a load, in the words of its form, the page and Slack."""

from __future__ import annotations

from dataclasses import dataclass

REPAIR_DAG_ID = "bookshop_repair"
# Where the task leaves the reason for which it could not do as it was asked.
REFUSAL_XCOM = "refusal"


@dataclass(frozen=True)
class Action:
    label: str
    deed: str


ACTIONS = {
    "undo": Action("Undo it", "undid load {}"),
    "accept": Action("Accept it", "accepted load {}"),
    "skip": Action("Set it aside, or give up its rejects", "set load {} aside"),
    "restored": Action("Its table was restored", "answered load {} with a restore"),
}
