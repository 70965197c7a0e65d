"""What a busy source does while it is read."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from bookshop_local.processes import wait_until


@contextmanager
def once_waited_for(database, statements):
    """Runs the statements in PostgreSQL, and commits them only when another transaction waits for their locks."""

    def commit():
        try:
            wait_until(lambda: database.run("select 1 from pg_locks where not granted"), "A reader")
        finally:
            writer.commit()

    with database.connect() as writer, ThreadPoolExecutor() as threads:
        writer.execute(statements)
        committing = threads.submit(commit)
        yield
        committing.result()
