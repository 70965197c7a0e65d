"""How the engine's errors reach Airflow."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from airflow.sdk.exceptions import AirflowException, AirflowFailException

from bookshop_ingest import LoadError, Refusal


@contextmanager
def task_errors() -> Iterator[None]:
    """Turn the engine's errors into Airflow's: a refusal fails the task at once, and an outage lets it retry."""
    try:
        yield
    except LoadError as error:
        raise (AirflowFailException if isinstance(error, Refusal) else AirflowException)(str(error)) from None


def load_error_in(error: object) -> LoadError | None:
    """The engine's error for which `task_errors` has raised this one, if it has."""
    cause = error.__context__ if isinstance(error, AirflowException) else None
    return cause if isinstance(cause, LoadError) else None
