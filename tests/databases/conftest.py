import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from importlib.util import find_spec
from itertools import count
from pathlib import Path

import pytest

from tests.cli.conftest import oxicuda, ratings  # noqa: F401
from tests.emulator.fixtures import require_tool

_numbers = count()


@pytest.fixture(autouse=True)
def drivers():
    require_tool(find_spec("adbc_driver_postgresql") and find_spec("adbc_driver_sqlite"), "ADBC")


@pytest.fixture(scope="session")
def server():
    """The address of a new PostgreSQL, whose user shop has the password hunter2."""
    initdb = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=""
    )
    require_tool(initdb, "PostgreSQL")
    # PostgreSQL refuses to run as root.
    user = "nobody" if hasattr(os, "geteuid") and os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:

        def run(program, *words):
            command = [Path(initdb).with_name(program), "-D", "data", *words]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        Path(folder, "password").write_text("hunter2")
        if user:
            shutil.chown(folder, user)
            shutil.chown(Path(folder, "password"), user)
        run("initdb", "-N", "-Ushop", "-Apassword", "--pwfile=password", "-EUTF8", "--no-locale")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        run("pg_ctl", "start", "-w", "-l", "log", "-o", f"-F -h 127.0.0.1 -p {port} -k ''")
        try:
            yield f"127.0.0.1:{port}"
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


class Client:
    """Runs SQL on a connection of its own, as another program would."""

    def __init__(self, url):
        self.url, self.is_sqlite = url, url.startswith("sqlite")

    def connect(self):
        if self.is_sqlite:
            return sqlite3.connect(self.url.removeprefix("sqlite:///"), isolation_level=None)
        from adbc_driver_postgresql.dbapi import connect

        return connect(self.url, autocommit=True)

    def __call__(self, *statements):
        with closing(self.connect()) as connection, closing(connection.cursor()) as cursor:
            for statement in statements:
                cursor.execute(statement)
            return cursor.fetchall() if statement.startswith("SELECT") else None


@pytest.fixture
def postgres(server):
    name = f"shop{next(_numbers)}"
    Client(f"postgresql://shop:hunter2@{server}/postgres")(f"CREATE DATABASE {name}")
    return Client(f"postgresql://shop:hunter2@{server}/{name}")


@pytest.fixture
def sqlite(tmp_path):
    return Client(f"sqlite:///{tmp_path / 'my shop #1%.db'}")


@pytest.fixture(params=["sqlite", "postgres"])
def sql(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def shop(sql, ratings):  # noqa: F811
    """The rows of ratings.csv as the table orders, and their items as the table products."""
    rows = [tuple(line.split(",")) for line in ratings.read_text().splitlines()[1:]]
    products = [(f"{n:03}", f"Tea {n}", n % 2) for n in range(30)]
    sql(
        "CREATE TABLE orders (customer text, sku text, stars integer, at bigint)",
        f"INSERT INTO orders VALUES {str(rows)[1:-1]}",
        "CREATE TABLE products (sku text, title text, stock integer)",
        f"INSERT INTO products VALUES {str(products)[1:-1]}",
    )
    return sql
