"""MariaDB on loopback."""

from contextlib import closing, contextmanager, suppress

import pymysql

from bookshop_local import packages
from bookshop_local.ports import free_port
from bookshop_local.postgres import private_folder, unprivileged
from bookshop_local.processes import Process, stop, wait_until

ACCOUNTS = """
create database shop;
create user owner identified by 'owner-password';
grant all on *.* to owner;
create user reader identified by 'reader-password';
grant select on shop.* to reader;
"""


class MariaDB:
    """:param fields: those of a connection that may only read the database `shop`"""

    def __init__(self, port):
        self.port = port
        login = {"login": "reader", "password": "reader-password"}
        self.fields = {"conn_type": "mysql", "host": "127.0.0.1", "port": port, "schema": "shop", **login}

    def connect(self, **options):
        login = {"user": "owner", "password": "owner-password", "database": "shop"}
        return pymysql.connect(
            host="127.0.0.1", port=self.port, init_command="set sql_mode = '', time_zone = '+00:00'", **login | options
        )

    def run(self, *statements):
        """Returns the last one's rows."""
        with closing(self.connect(autocommit=True, local_infile=True)) as connection:
            cursor = connection.cursor()
            for statement in statements:
                cursor.execute(statement)
                rows = list(cursor.fetchall()) if cursor.description else None
            return rows


@contextmanager
def mariadb(folder, *more_settings):
    """Its clock is set to another zone than UTC, as many are."""
    server, port = packages.program("mariadbd", "mariadb-server"), free_port()
    folder, log = private_folder(folder), folder.with_suffix(".log")
    (folder / "accounts.sql").write_text(ACCOUNTS)
    shared = ["--no-defaults", f"--datadir={folder}/data", "--innodb-log-file-size=32M"]
    install = [packages.program("mariadb-install-db", "mariadb-server"), *shared, "--skip-test-db"]
    Process("mariadb-install-db", install, log, **unprivileged()).finish()
    settings = [f"--socket={folder}/socket", f"--init-file={folder}/accounts.sql", "--default-time-zone=+05:30"]
    command = [
        server,
        *shared,
        *settings,
        *more_settings,
        "--bind-address=127.0.0.1",
        f"--port={port}",
        "--innodb-buffer-pool-size=512M",
    ]
    process, running = Process("MariaDB", command, log, **unprivileged()), MariaDB(port)

    def answers():
        process.check()
        with suppress(pymysql.Error):
            return running.run("select 1")

    try:
        wait_until(answers, "MariaDB")
        yield running
    finally:
        stop([process])
