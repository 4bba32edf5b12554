"""A real PostgreSQL server on the loopback interface, with password authentication."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from adbc_driver_postgresql import dbapi

from tests.support.processes import find_free_port

PASSWORD = "correct-horse-4711"
# Debian does not put the server's programs on PATH.
INITDB = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)


@contextmanager
def run_postgresql():
    """Yield the server's URL, without a database. The superuser `analyst` has `PASSWORD`."""
    user = "nobody" if os.geteuid() == 0 else None  # The server refuses to run as root.
    with TemporaryDirectory() as directory:
        Path(directory, "password").write_text(PASSWORD)
        if user:
            shutil.chown(directory, user)

        def run_program(name, *arguments):
            command = [Path(INITDB).resolve().with_name(name), "--pgdata", "data", *arguments]
            subprocess.run(command, cwd=directory, user=user, check=True, stdout=subprocess.DEVNULL)

        port = find_free_port()
        run_program("initdb", "-U", "analyst", "-A", "scram-sha-256", "--pwfile", "password", "-E", "UTF8", "--no-sync")
        options = f"-h 127.0.0.1 -p {port} -k '' -c fsync=off -c max_wal_size=4GB"
        run_program("pg_ctl", "start", "--options", options, "--log", "log")
        try:
            yield f"postgresql://analyst@127.0.0.1:{port}"
        finally:
            run_program("pg_ctl", "stop", "--mode", "immediate")


@contextmanager
def open_cursor(url):
    with dbapi.connect(f"{url}?password={PASSWORD}", autocommit=True) as connection, connection.cursor() as cursor:
        yield cursor


def execute_sql(url, *statements):
    with open_cursor(url) as cursor:
        for statement in statements:
            cursor.executescript(statement)
