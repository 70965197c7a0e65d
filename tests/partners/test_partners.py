"""Honest partners with random habits, each for a month, judged by the shop's own books.

This plays 12 partners. For the long form: PARTNERS=300 PARTNERS_SEED=1 ./dev test tests/partners -s
A failure gives the command that replays its partner alone, with PARTNER=<n>.
"""

import os
from collections import Counter

import pytest

from tests.partners.judge import Judge

SEED = os.environ.get("PARTNERS_SEED", "0")
PARTNERS = int(os.environ.get("PARTNERS", 12))
NUMBERS = [int(os.environ["PARTNER"])] if "PARTNER" in os.environ else range(PARTNERS)
# The partners are dealt into a few cases, so that several workers can share them.
CASES = min(4, len(NUMBERS))


def summary(verdicts):
    asked = Counter(question for verdict in verdicts for question in set(verdict.asked))
    faults = Counter(kind for verdict in verdicts for kind in {kind for kind, _ in verdict.faults})
    lines = [f"{sum(1 for verdict in verdicts if verdict.asked)} of {len(verdicts)} partners were asked something."]
    lines += [f"{partners:5} were asked {question!r}: {answer}" for (question, answer), partners in asked.most_common()]
    lines += [f"{partners:5} met a fault: {kind}" for kind, partners in faults.most_common()]
    return "\n".join(lines)


@pytest.fixture(scope="module")
def verdicts():
    """Collects the verdicts of all the cases that this process plays, and prints their sum."""
    collected = []
    yield collected
    print(f"\n{summary(collected)}")


@pytest.mark.parametrize("case", range(CASES))
def test_the_table_equals_the_books_and_no_partner_is_asked_the_same_thing_twice(db, verdicts, case):
    played = [Judge(db, SEED, number).judge_a_month() for number in NUMBERS[case::CASES]]
    verdicts += played
    accounts = [account for verdict in played for _, account in verdict.faults]
    if accounts:
        pytest.fail("\n\n".join(accounts), pytrace=False)
