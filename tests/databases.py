"""Real DuckDB, SQLite and PostgreSQL behind one interface, for running exported queries."""

import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import duckdb
import pandas as pd
import psycopg
import pyarrow as pa
from psycopg import sql

import aranya

DIALECTS = ["duckdb", "sqlite", "postgres"]


def postgres_programs():
    """Debian keeps them off the PATH."""
    debians = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    initdb = shutil.which("initdb") or (debians and debians[-1])
    assert initdb, "These tests need PostgreSQL's server: install Debian's postgresql, or conda-forge's."
    return Path(initdb).resolve().parent


@contextmanager
def postgres_server():
    """Run a server that listens only on a socket in a temporary folder, and yield that folder."""
    programs = postgres_programs()
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PG", "LD_PRELOAD"))}
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [programs / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "--username=aranya", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync")
        options = f"-c listen_addresses='' -c unix_socket_directories='{folder}' -c fsync=off"
        run("pg_ctl", "start", "--wait", "--log", f"{folder}/log", "-o", options)
        try:
            yield folder
        finally:
            run("pg_ctl", "stop", "--wait", "--mode=immediate")


@contextmanager
def database(dialect):
    """Yield a `Database` that is empty."""
    if dialect == "postgres":
        with (
            postgres_server() as folder,
            psycopg.connect(host=folder, port=5432, user="aranya", dbname="postgres", autocommit=True) as connection,
        ):
            connection.execute("SET TimeZone = 'Asia/Kathmandu'")  # which must make no difference
            yield Database(dialect, connection)
    else:
        connection = sqlite3.connect(":memory:") if dialect == "sqlite" else duckdb.connect(config={"threads": 1})
        with closing(connection):
            if dialect == "duckdb":
                connection.execute("SET TimeZone = 'Asia/Kathmandu'")
            yield Database(dialect, connection)


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


class Database:
    def __init__(self, dialect, connection):
        self.dialect = dialect
        self.connection = connection

    def load(self, frame, table="data"):
        """Make a table of a frame or of Arrow's. A frame's NaN becomes NULL, and Arrow's stays NaN."""
        if isinstance(frame, pd.DataFrame):
            frame = pa.Table.from_pandas(frame, preserve_index=False)
        columns = [
            column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column for column in frame
        ]
        types = [
            f"{quoted(name)} {self._type(cells.type)}" for name, cells in zip(frame.column_names, columns, strict=True)
        ]
        execute = self.connection.execute
        execute(f"DROP TABLE IF EXISTS {quoted(table)}")
        execute(f"CREATE TABLE {quoted(table)} ({', '.join(types)})")
        if self.dialect == "duckdb":
            self.connection.register("arrow_rows", pa.table(columns, [f"c{place}" for place in range(len(columns))]))
            execute(f"INSERT INTO {quoted(table)} SELECT * FROM arrow_rows")
            return
        rows = zip(*(column.to_pylist() for column in columns), strict=True)
        if self.dialect == "sqlite":
            rows = ([str(cell) if hasattr(cell, "isoformat") else cell for cell in row] for row in rows)
            self.connection.executemany(f"INSERT INTO {quoted(table)} VALUES ({','.join('?' * len(columns))})", rows)
            return
        with self.connection.cursor().copy(sql.SQL("COPY {} FROM STDIN").format(sql.Identifier(table))) as copy:
            for row in rows:
                copy.write_row(row)

    def _type(self, kind):
        if pa.types.is_timestamp(kind):
            return "TIMESTAMPTZ" if kind.tz else "TIMESTAMP"
        names = {"double": "DOUBLE PRECISION", "float": "REAL", "bool": "BOOLEAN", "date32[day]": "DATE"}
        return "BIGINT" if pa.types.is_integer(kind) else names.get(str(kind), "TEXT")

    def run(self, query):
        cursor = self.connection.execute(query)
        return pd.DataFrame(cursor.fetchall(), columns=[column[0] for column in cursor.description])

    def score(self, model, frame, table="data", **options):
        """Return the query's columns in the frame's order, which SQL doesn't promise."""
        if isinstance(frame, pd.DataFrame):
            frame = pa.Table.from_pandas(frame, preserve_index=False)
        self.load(frame.append_column("row number", pa.array(range(len(frame)))), table)
        result = self.run(aranya.export.to_sql(model, table, self.dialect, keep="row number", **options))
        return result.set_index("row number").sort_index()
