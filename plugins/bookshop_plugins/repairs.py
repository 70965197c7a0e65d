"""What `bookshop_repair` can do to a load, in the words of its form, the page and Slack."""

from __future__ import annotations

from dataclasses import dataclass

REPAIR_DAG_ID = "bookshop_repair"
# The XCom in which the repair task says why it refused, for the page to show.
REFUSAL_XCOM = "refusal"
# A run's parameters are stored and shown, so whom to erase comes in a Variable. Airflow masks one with this name.
PERSON_VARIABLE = "bookshop_erase_secret"


@dataclass(frozen=True)
class Action:
    """One kind of repair.

    :param label: its name in the DAG's form
    :param deed: how Slack reports it, with `{}` for the load's id
    """

    label: str
    deed: str


# What can be done to one load.
ACTIONS = {
    "undo": Action("Undo it", "undid load {}"),
    "accept": Action("Accept it", "accepted load {}"),
    "skip": Action("Set it aside, or give up its rejects", "set load {} aside"),
    "restored": Action("Its table was restored", "answered load {} with a restore"),
}
ALL_ACTIONS = ACTIONS | {"erase": Action(f"Erase the person in the Variable {PERSON_VARIABLE}", "erased a person")}
