"""Carrying out a plan for files. One file or fifty, each is handed to the loader in turn."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from bookshop_ingest.common.errors import LoadError
from bookshop_ingest.common.receipt import Receipt
from bookshop_ingest.ledger import loads
from bookshop_ingest.ledger.deliveries import Deliveries
from bookshop_ingest.load.incoming.earlier_files import EarlierFiles
from bookshop_ingest.load.incoming.file import IncomingFile
from bookshop_ingest.load.incoming.file_modes import Files
from bookshop_ingest.load.loader import load
from bookshop_ingest.load.modes.base import NotYet
from bookshop_ingest.load.ranking import Ranking
from bookshop_ingest.load.reading import Reader
from bookshop_ingest.load.recording import record_failure
from bookshop_ingest.load.run import FeedRun
from bookshop_ingest.load.table_lock import LockedTable
from bookshop_ingest.planning.facts import Delivery
from bookshop_ingest.planning.steps import Action, RunPlan, Step


@dataclass(frozen=True)
class StepResult:
    """What came of one step. It has neither a receipt nor an error if its file waits for a later run."""

    step: Step
    receipt: Receipt | None = None
    error: LoadError | None = None


class PlanRunner:
    """Takes the steps of one plan in order.

    :param is_own: whether the run's feed has brought a delivery
    :param taken: the names that an earlier plan of the same run has dealt with
    """

    def __init__(
        self,
        run: FeedRun,
        locked: LockedTable,
        plan: RunPlan,
        files: Files,
        is_own: Callable[[Delivery], bool],
        taken: Collection[str],
    ) -> None:
        self._run, self._files, self._is_own, self._facts_planned_on = run, files, is_own, locked.facts
        self.plan = plan
        self.waiting = deque(
            step for step in plan.steps if step.action in (Action.LOAD, Action.REFUSE) and step.name not in taken
        )
        # The names of the snapshots that wait for an earlier one.
        self.held_back: set[str] = set()
        self._earlier = EarlierFiles(Deliveries(locked.connection, locked.table_id), plan, run.options)
        loading = [step for step in self.waiting if step.action is Action.LOAD]
        self._ranking = Ranking(locked, run.options, plan, loading, is_own)
        self._must_plan_again = False

    @property
    def is_outdated(self) -> bool:
        """Whether the plan no longer holds, as when another run has had the table's lock in between."""
        return self._must_plan_again or self._facts_planned_on is not self._run.lock.last_seen.facts

    def take(self, locked: LockedTable, steps: Sequence[Step]) -> list[StepResult]:
        """Take these waiting steps. An outage ends them, and those before it still count."""
        if not steps:
            return []
        new_deliveries = sum(not step.delivery.delivery_id for step in steps)
        new_ids = iter(Deliveries(locked.connection, locked.table_id).reserve_ids(new_deliveries))
        results = []
        for step, load_id in zip(steps, loads.reserve_ids(locked.connection, len(steps)), strict=True):
            result = self._take_one(locked, step, load_id, step.delivery.delivery_id or next(new_ids))
            results.append(result)
            self.waiting.popleft()
            if locked.row_history and self._run.options.snapshot and step.action is Action.LOAD and not result.receipt:
                self._hold_back_later_snapshots(step)
                break
            if self._must_plan_again or (result.error and not result.error.spares_other_files):
                break
        return results

    def _take_one(self, locked: LockedTable, step: Step, load_id: int, delivery_id: int) -> StepResult:
        """Load one file. A refusal is recorded in the load's place, within the same transaction."""
        run = self._run
        options = replace(run.options, max_rejected=float("inf")) if step.only_fills_children else run.options
        with Reader(run, step.name, options=options) as reader:
            file = IncomingFile(
                run=run,
                locked=locked,
                reader=reader,
                load_id=load_id,
                step=step,
                delivery_id=delivery_id,
                files=self._files,
                is_own=self._is_own,
                ranking=self._ranking,
                earlier=self._earlier,
            )
            try:
                receipt = load(file)
            except NotYet as wait:
                run.report.note(wait.note)
                return StepResult(step)
            except LoadError as error:
                run.warehouse.stop_if_cancelled()
                if not locked.connection.is_in_transaction:
                    raise
                record_failure(locked.connection, run, reader, load_id, error, file.after_failing(error))
                return StepResult(step, error=error)
        # If the newest snapshot is only a copy of an old one, the one before it is the newest after all.
        self._must_plan_again = file.was_a_mere_copy and bool(run.options.snapshot)
        return StepResult(step, receipt)

    def _hold_back_later_snapshots(self, step: Step) -> None:
        """Leave the later snapshots for another run, since a history cannot take this one after them."""
        if later := [each for each in self.waiting if each.action is Action.LOAD]:
            self._run.report.note(f"Later snapshots that wait for {step.name}: {len(later):,}")
            self.held_back = {each.name for each in later}
            self.waiting = deque(each for each in self.waiting if each.action is not Action.LOAD)
