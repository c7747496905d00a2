import contextlib
import sqlite3
from pathlib import Path

import psycopg
import pytest

from headerlast.stream import UnavailableError
from tests.support.building import Bytes, emulated, encode, run_ingest
from tests.support.processes import cli


@pytest.mark.parametrize("kind", ["newer", "foreign", "text"])
def test_a_newer_or_foreign_file_is_refused_untouched(kind):
    path = Path("headerlast.db")
    if kind == "text":
        path.write_text("my notes\n" * 100)
    else:
        if kind == "newer":
            run_ingest(Bytes(encode(emulated(1))), path)
            Path("headerlast.db-lock").unlink()
        with contextlib.closing(sqlite3.connect(path)) as connection:
            connection.execute("PRAGMA user_version = 99" if kind == "newer" else "CREATE TABLE ledgers (n)")
    before = path.read_bytes()
    for command in (["ingest", "-"], ["status"]):
        said = cli(*command, stdin=encode(emulated(2)), expect=1).stderr
        assert ("store format 99" if kind == "newer" else "is not a headerlast store") in said
    assert path.read_bytes() == before and not Path("headerlast.db-lock").exists()


def test_a_foreign_schema_is_refused_untouched(postgres):
    url = postgres.new_database()
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("CREATE SCHEMA headerlast; CREATE TABLE headerlast.notes (n int)")
        with pytest.raises(UnavailableError, match="not a headerlast store"):
            run_ingest(Bytes(b""), url)
        assert connection.execute("SELECT count(*) FROM pg_tables WHERE schemaname = 'headerlast'").fetchall() == [(1,)]
