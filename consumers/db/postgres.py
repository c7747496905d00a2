"""A store in the `headerlast` schema of a PostgreSQL database.

A reader keeps its settings inside each transaction, so it may go through any pooler. The writer needs a session
of its own: see postgres_lock.py.
"""

import contextlib
import functools
import select
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.types.numeric import IntLoader

from headerlast.consumers.db.database import ConnectionLostError, Database, Row
from headerlast.consumers.db.postgres_lock import SessionLock, refuse_shared_session
from headerlast.consumers.db.schema.tables import KEY_COLUMNS
from headerlast.consumers.db.write_behind import WriteBehind
from headerlast.stream.errors import UnavailableError, UsageError

# Both ends give up on a silent peer within half a minute, which frees a dead writer's lock for a standby.
_CLIENT_DEFAULTS = {
    "connect_timeout": 10, "keepalives_idle": 10, "keepalives_interval": 5, "keepalives_count": 3,
    "tcp_user_timeout": 25_000, "application_name": "headerlast",
}  # fmt: skip
# Every statement is meant to use a key, also on young tables that have no statistics yet.
_SETTINGS = "SET {0} search_path = headerlast; SET {0} enable_seqscan = off; SET {0} jit = off"
_WRITERS_SESSION = f"""
{_SETTINGS.format("SESSION")}; SET idle_in_transaction_session_timeout = 0;
SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;
SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'
"""
_BEGIN_READING = f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {_SETTINGS.format('LOCAL')}"
_SCAN_ROWS = 256


@functools.cache
def _translate(sql: str) -> str:
    return sql.replace("?", "%s")


class Postgres(Database):
    is_postgres = True

    def __init__(self, url: str, *, write: bool) -> None:
        try:
            settings: dict[str, Any] = _CLIENT_DEFAULTS | conninfo_to_dict(url) | {"client_encoding": "UTF8"}
            # An unescaped @ or / in a password puts a part of it where messages would show it.
            if "@" in f"{settings.get('host')}{settings.get('port')}{settings.get('dbname')}":
                raise ValueError
        except (psycopg.Error, ValueError):
            raise UsageError(
                "the PostgreSQL URL is not valid",
                hint="Percent-encode any @ / : ? # % or space in its password.",
            ) from None
        self._password = str(settings.get("password", ""))
        self.name = f"postgresql://{settings.get('host', '')}:{settings.get('port', 5432)}/{settings.get('dbname', '')}"
        self.dialect = {
            "rowid": "BIGINT PRIMARY KEY", "int": "BIGINT", "units": "NUMERIC(39)", "bytes": "BYTEA",
            "key_text": 'TEXT COLLATE "C"', "clustered": "", "updated": "WITH (fillfactor = 45)",
            "add_units": "{0} + {1}",
        }  # fmt: skip
        self._columns: dict[str, list[tuple[str, str]]] = {}
        self._behind = WriteBehind(self._copy)
        self._lock: SessionLock | None = None
        with self._failures():
            self._db = psycopg.connect(**settings, autocommit=True)
        try:
            self._db.adapters.register_loader("numeric", IntLoader)
            if pooled := self.value("SELECT pg_backend_pid()") != self._db.info.backend_pid:
                self._db.prepare_threshold = None  # the next transaction may be in another session
            if (encoding := self.value("SHOW server_encoding")) not in ("UTF8", "SQL_ASCII"):
                raise UnavailableError(
                    f"{self.name} is in {encoding}, which can't hold all text", hint="Use a UTF8 database."
                )
            self.check_format(create=write)
            if write:
                with self._failures():
                    if pooled:
                        refuse_shared_session(self._db, settings, self.name)
                    self._lock = SessionLock(self._db, self.name)
                self.query(_WRITERS_SESSION)
                if not self.value("SELECT to_regnamespace('headerlast')"):
                    self.query("CREATE SCHEMA headerlast")
        except BaseException:
            self.close()
            raise

    @contextlib.contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            cause = " ".join(str(error).split())
            cause = cause.replace(self._password, "…") if self._password else cause
            lost = not hasattr(self, "_db") or self._db.closed
            raise (ConnectionLostError if lost else UnavailableError)(
                f"can't use the store {self.name}: {cause}"
            ) from None

    def query(self, sql: str, *parameters: Any) -> list[Any]:
        if self.interrupted:
            raise UnavailableError(f"can't use the store {self.name}: interrupted")
        self._behind.finish()
        return self._execute(sql, parameters)

    def _execute(self, sql: str, parameters: Sequence[Any]) -> list[Any]:
        with self._failures():
            cursor = self._db.execute(_translate(sql), parameters or None)
            if sql == "COMMIT" and cursor.statusmessage != "COMMIT":  # which the server does not call an error
                raise UnavailableError(f"{self.name} rolled back the last ledgers, since a statement had failed")
            return cursor.fetchall() if cursor.description else []

    def _columns_of(self, table: str) -> list[tuple[str, str]]:
        if table not in self._columns:
            self._columns[table] = self.query(
                "SELECT attname::text, atttypid::regtype::text FROM pg_attribute"
                " WHERE attrelid = ?::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum",
                table,
            )
        return self._columns[table]

    def insert(self, table: str, rows: Sequence[Row]) -> None:
        if rows:
            self._columns_of(table)
            self._behind.insert(table, rows)

    def _copy(self, table: str, rows: Sequence[Row]) -> None:
        types = [kind for _, kind in self._columns[table]]
        with self._failures(), self._db.cursor().copy(f"COPY {table} FROM STDIN (FORMAT BINARY)") as copy:
            copy.set_types(types)
            for row in rows:
                copy.write_row(row)

    def save(self, table: str, rows: Sequence[Row], merge: str | None = None) -> None:
        if not rows:
            return
        columns, keys = self._columns_of(table), KEY_COLUMNS[table]
        arrays = ", ".join(f"?::{kind}[]" for _, kind in columns)
        key = ", ".join(name for name, _ in columns[:keys])
        changes = merge or ", ".join(f"{name} = excluded.{name}" for name, _ in columns[keys:])
        # Numbers go as an array's text, which takes a tenth of the time to write.
        values = [
            list(column) if kind == "text" else f"{{{msgspec.json.encode(column).decode()[1:-1]}}}"
            for (_, kind), column in zip(columns, zip(*rows))
        ]
        sql = f"INSERT INTO {table} SELECT * FROM unnest({arrays}) ON CONFLICT ({key}) DO UPDATE SET {changes}"
        self._behind.start(self._execute, sql, values)

    def begin(self, *, write: bool) -> None:
        self.query("BEGIN ISOLATION LEVEL READ COMMITTED" if write else _BEGIN_READING)

    def rollback(self) -> None:
        self._behind.discard()
        with contextlib.suppress(psycopg.Error):
            self._db.rollback()

    def rollback_to(self, savepoint: str) -> None:
        self._behind.discard()  # setting the savepoint finished all earlier writes
        super().rollback_to(savepoint)

    def presync(self) -> None:
        self._behind.finish()

    def check_in_place(self) -> None:
        """A server speaks to an idle reader only to end its session, as when it restarts."""
        if not self._lock:
            with self._failures():
                (poller := select.poll()).register(self._db.fileno(), select.POLLIN)
            if poller.poll(0):
                raise ConnectionLostError(f"the server of {self.name} has ended an idle session")

    def interrupt(self) -> None:
        self.interrupted = True
        with contextlib.suppress(psycopg.Error):
            self._db.cancel_safe()

    def commit_mark(self) -> object:
        return self.value("SELECT xmin::text FROM headerlast.state")

    def tables(self) -> list[str]:
        return sorted(self._all_tables() - {"store_format"})

    def scan(self, table: str) -> Iterator[list[Row]]:
        self.query(f"DECLARE scan NO SCROLL CURSOR FOR SELECT * FROM {table}")
        with self._failures():
            while rows := self._db.execute(f"FETCH {_SCAN_ROWS} FROM scan", prepare=False).fetchall():
                yield list(rows)
        self.query("CLOSE scan")

    def _all_tables(self) -> set[str]:
        return {name for (name,) in self.query("SELECT tablename::text FROM pg_tables WHERE schemaname = 'headerlast'")}

    def close(self) -> None:
        if self._lock:
            self._lock.close()
        self._behind.close()
        self._db.close()

    def format_version(self) -> int | None:
        tables = self._all_tables()
        if "store_format" in tables:
            return int(self.value("SELECT version FROM headerlast.store_format"))
        return None if tables else 0

    def set_format_version(self, version: int) -> None:
        self.query("CREATE TABLE IF NOT EXISTS store_format (version BIGINT NOT NULL); DELETE FROM store_format")
        self.query("INSERT INTO store_format VALUES (?)", version)
        self.query("ALTER TABLE pieces ALTER data SET STORAGE EXTERNAL")  # they are compressed already
