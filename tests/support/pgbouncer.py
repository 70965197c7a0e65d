import signal
from contextlib import contextmanager, suppress

import psycopg

from bookshop_local import packages
from bookshop_local.ports import free_port
from bookshop_local.postgres import private_folder, unprivileged
from bookshop_local.processes import Process, stop, wait_until

# Round robin, so that one client's transactions really do land on different server connections.
CONFIG = """
[databases]
{dbname} = host={host} port={port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {listen_port}
unix_socket_dir =
auth_type = plain
auth_file = {folder}/users.txt
pool_mode = {mode}
min_pool_size = 2
# The pool shrinks again after a test with many clients, as each server has caches of its own to fill.
server_lifetime = 20
server_round_robin = 1
# Amazon's Redshift driver sends these.
ignore_startup_parameters = client_protocol_version,driver_version,os_version,driver_discovery_version,plugin_name
"""


@contextmanager
def pgbouncer(folder, parameters, mode="transaction"):
    """Yields the same parameters, through the pooler."""
    pooled = parameters | {"port": free_port()}
    private_folder(folder)
    (folder / "users.txt").write_text('"{user}" "{password}"\n'.format(**parameters))
    (folder / "pgbouncer.ini").write_text(
        CONFIG.format(**parameters, listen_port=pooled["port"], folder=folder, mode=mode)
    )
    command = [packages.program("pgbouncer"), folder / "pgbouncer.ini"]
    process = Process("PgBouncer", command, folder.with_suffix(".log"), **unprivileged())

    def answers():
        process.check()
        with suppress(psycopg.OperationalError), psycopg.connect(**pooled):
            return True

    try:
        wait_until(answers, "PgBouncer")
        yield pooled
    finally:
        stop([process], signal.SIGQUIT)
