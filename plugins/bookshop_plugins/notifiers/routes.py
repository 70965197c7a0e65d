"""Which channel hears of which task, for feeds that have a `channel` of their own."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from bookshop.routes import Route, route_of
from bookshop_plugins.notifiers.outcomes import Outcome, TaskRef


def split(outcome: Outcome, dag: Any) -> Iterator[tuple[Route | None, Outcome]]:
    """A run's outcome as each channel should hear it. None stands for the notifier's own channel.

    The notifier's own channel also hears of a feed's failure if it holds up other tasks, such as models.
    """
    routes = {task.task_id: route_of(task) for task in getattr(dag, "tasks", ())}
    if outcome.task or not outcome.is_complete or not any(routes.values()):
        yield None, outcome
        return

    def concerns(route: Route | None, task: TaskRef) -> bool:
        held_up = dag.task_dict[task.task_id].get_flat_relative_ids(upstream=False)
        return any(routes[each] == route for each in (task.task_id, *held_up))

    for route in dict.fromkeys([None, *routes.values()]):
        failures = [each for each in outcome.failures if concerns(route, each.task)]
        has_failed_as_a_whole = route is None and not (outcome.succeeded or outcome.failures)
        part = replace(
            outcome,
            succeeded=not (failures or has_failed_as_a_whole),
            failures=failures,
            receipts={task: each for task, each in outcome.receipts.items() if routes[task.task_id] == route},
            blocked=outcome.blocked if len(failures) == len(outcome.failures) else 0,
            others_failed=not outcome.succeeded,
        )
        yield route, part
