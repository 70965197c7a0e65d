"""Writing the rows of several loads by way of one stage, with a few round trips for all of them.

Each staged row has the position of its load as its number.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from bookshop_ingest.contract.table import Column
from bookshop_ingest.postgres import witnesses
from bookshop_ingest.postgres.copying import check_constraints
from bookshop_ingest.postgres.database import Connection
from bookshop_ingest.postgres.stage import ROW, STAGE, Precedence, Stage

_CHANGES = "bookshop_own_changes"


@dataclass(frozen=True)
class Outcome:
    """What a load did.

    :param differing: how many of its rows the table lacked, or had with other values
    :param places: where the first and the last row lie that it inserted, or else updated, if it did either
    :param hashes: of the same two rows
    :param writer: the id of the subtransaction that wrote them, or None if it wrote no row
    """

    differing: int
    stale: int
    inserted: int
    updated: int
    places: list[str]
    hashes: list[int]
    writer: str | None


def has_faults(stage: Stage) -> bool:
    """Whether any row breaks a check, or repeats a key of its own load."""
    queries = [f"select from ({stage.failed_checks}) as failed"] if stage.checks else []
    if stage.key:
        queries.append(f"select from {STAGE} s group by {ROW}, {stage.key_list('s')} having count(*) > 1")
    return bool(queries and stage.connection.execute(f"{' union all '.join(queries)} limit 1".encode()).fetchall())


def write_each(
    connection: Connection, table_id: int, stages: Sequence[Stage], hashed_if_new: Sequence[Column]
) -> list[Outcome]:
    """Each load meets the table as the one before it has left it, and one that breaks a constraint raises.

    Each has a subtransaction, so that its rows can be told from the others' as those of single loads can.

    :param stages: the one stage, as each load sees it
    :param hashed_if_new: the columns that a load's witness hashes, if it inserts any row
    """
    check_constraints(connection)
    statements = [
        f"savepoint bookshop_share; {_statement(table_id, stage, position, hashed_if_new)}; release bookshop_share"
        for position, stage in enumerate(stages)
    ]
    cursor = connection.execute(";".join(statements).encode())
    outcomes = [Outcome(*row) for result in cursor.results() if result.description for row in result]
    if writers := [outcome.writer for outcome in outcomes if outcome.writer]:
        witnesses.complete_sign(connection, table_id, writers[-1])
    return outcomes


def _statement(table_id: int, stage: Stage, position: int, hashed_if_new: Sequence[Column]) -> str:
    """The steps of a merge or an append as one statement, since no answer is awaited between them."""
    own_rows = f"(select * from {STAGE} where {ROW} = {position})"
    steps = {
        _CHANGES: f"select *, 'new' as _bookshop_change from {own_rows} s",
        "inserted": _returning(stage.inserting(_CHANGES), hashed_if_new),
        "updated": "select * from inserted where false",
    }
    if stage.key:
        steps[_CHANGES] = stage.changes_among(own_rows, Precedence())
        steps["updated"] = _returning(stage.updating(_CHANGES), stage.columns)
        if keeping := stage.keeping(_CHANGES):
            steps["kept"] = keeping
    steps["ends"] = """
        select array[places[1], places[cardinality(places)]] as places,
               array[hashes[1], hashes[cardinality(hashes)]] as hashes
        from (
            select array_agg(place) as places, array_agg(hash) as hashes
            from (table inserted union all select * from updated where not exists (table inserted)) as written
        ) as all_written
    """
    steps["signed"] = witnesses.signing(table_id, "select places::tid[] from ends where places[1] is not null")
    return f"""
        with {", ".join(f"{name} as ({step})" for name, step in steps.items())}
        select (select count(*) from {_CHANGES}), (select count(*) from {_CHANGES} where _bookshop_change = 'stale'),
               (select count(*) from inserted), (select count(*) from updated), places, hashes, (table signed)
        from ends
    """


def _returning(statement: str, hashed: Sequence[Column]) -> str:
    return f"{statement} returning t.ctid::text as place, {witnesses.row_hash(hashed)} as hash"
