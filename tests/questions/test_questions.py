"""Every guess is a question that is asked once: `accept` lifts it for one delivery, and an option for good."""

import pytest

from bookshop_ingest.common.errors import Doubt
from bookshop_ingest.common.questions import Question
from tests.questions import databases, files, values

SCENARIOS = files.SCENARIOS | values.SCENARIOS | databases.SCENARIOS
# These are accidents and not habits, so no option should switch them off.
ACCIDENTS = {Question.MAYBE_CUT, Question.MAYBE_OLDER, Question.BEFORE_HISTORY, Question.TABLE_CHANGED}
# The year comes first only in a name with a year of two digits, which the scenario's names do not have.
ANSWERS = [
    pytest.param(question, answer, id=f"{question}: {answer.as_arguments}")
    for question in Question
    for answer in question.answers
    if answer.options != {"date_order": "ymd"}
]


def open_problems(db):
    unended = "bookshop_meta.loads where outcome in ('refused', 'failed') and ended_by is null"
    return [load_id for (load_id,) in db.rows("load_id", unended)]


def asked(run, question):
    with pytest.raises(Doubt) as caught:
        run()
    assert caught.value.question is question
    return caught.value


def test_each_question_has_a_scenario_and_each_habit_an_answer():
    assert set(SCENARIOS) == set(Question)
    assert {question for question in Question if not question.answers} == ACCIDENTS


@pytest.mark.parametrize("question", Question)
def test_accept_lifts_it(request, db, question):
    run = SCENARIOS[question](request)
    asked(run, question)
    doubt = asked(run, question)
    assert f"accept {doubt.load_id}" in str(doubt)
    # One run may ask the same of each of its files.
    for load_id in open_problems(db):
        db.accept(load_id)
    run()
    assert open_problems(db) == []
    if question in databases.SCENARIOS:  # Each read of a database is a new delivery.
        asked(run, question)
    else:
        run()


@pytest.mark.parametrize(("question", "answer"), ANSWERS)
def test_each_answer_that_it_names_ends_it(request, db, question, answer):
    run = SCENARIOS[question](request)
    assert answer.as_entry_line in str(asked(run, question))
    run(**answer.options)
    run(**answer.options)
    assert open_problems(db) == []
