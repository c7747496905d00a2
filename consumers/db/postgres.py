"""A store in the `headerlast` schema of a PostgreSQL database.

A reader keeps its settings inside each transaction, so it may go through any pooler. The writer needs a session
of its own, because its lock is an advisory lock of the very session that writes. Whatever loses the lock has thus lost
the session, and with it any transaction that it could commit.

A writer that is frozen, as by SIGSTOP or a paused container, keeps its session, because its kernel still answers.
So a live writer speaks every few seconds, and whoever wants the lock ends a session that has long been silent.
"""

import contextlib
import functools
import logging
import select
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import msgspec
import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.types.numeric import IntLoader

from headerlast.consumers.db.database import ConnectionLostError, Database, Row, locked
from headerlast.consumers.db.schema.tables import KEY_COLUMNS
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
_log = logging.getLogger("headerlast")
_LOCK_ID = 0x484C5354  # "HLST"
HEARTBEAT_SECONDS, FROZEN_SECONDS = 5.0, 30.0
_END_FROZEN_HOLDER = """
SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
WHERE locktype = 'advisory' AND granted AND (classid, objid, objsubid) = (0, %s::oid, 1)
  AND datname = current_database() AND wait_event_type = 'Client' AND state_change < now() - %s * interval '1 s'
"""
_SESSION_ID = "SELECT pg_backend_pid()"
_PROBES = 3
# Each write costs round trips, so new rows wait until there are this many. A piece is worth many other rows.
_WRITE_ROWS, _WRITE_ROWS_OF = 2048, {"pieces": 64}
_MAX_WRITES = 16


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
        self._behind = _WriteBehind(self._copy)
        self._lock: _SessionLock | None = None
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
                        _refuse_shared_session(self._db, settings, self.name)
                    self._lock = _SessionLock(self._db, self.name)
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


def _refuse_shared_session(db: psycopg.Connection[Any], settings: dict[str, Any], name: str) -> None:
    """Behind a pooler, see whether a second client is given our session, or we another while it holds one."""
    ours = db.execute(_SESSION_ID).fetchone()
    with psycopg.connect(**settings, prepare_threshold=None) as other:
        for _ in range(_PROBES):
            if other.execute(_SESSION_ID).fetchone() == ours or db.execute(_SESSION_ID).fetchone() != ours:
                raise UsageError(
                    f"{name} is behind a pooler that shares sessions, so the writer's lock would not hold",
                    hint="Connect the writer to PostgreSQL itself, or to a pool in session mode. Readers may stay.",
                )
            other.rollback()


class _SessionLock:
    def __init__(self, db: psycopg.Connection[Any], name: str) -> None:
        if db.execute("SELECT pg_try_advisory_lock(%s)", [_LOCK_ID]).fetchone() != (True,):
            with contextlib.suppress(psycopg.errors.InsufficientPrivilege):
                if db.execute(_END_FROZEN_HOLDER, [_LOCK_ID, FROZEN_SECONDS]).fetchone():
                    _log.warning("the writer of %s was silent for %d s, so its session is ended", name, FROZEN_SECONDS)
            raise locked(name)
        self._closing = threading.Event()
        self._heart = threading.Thread(target=self._beat, args=[db], name="headerlast-heartbeat", daemon=True)
        self._heart.start()

    def _beat(self, db: psycopg.Connection[Any]) -> None:
        while not self._closing.wait(HEARTBEAT_SECONDS):
            with contextlib.suppress(psycopg.Error):  # the writer's next statement meets the same failure
                db.execute(";", prepare=False)

    def close(self) -> None:
        """The lock itself goes with the session."""
        self._closing.set()
        self._heart.join()


class _WriteBehind:
    """Runs a connection's bulk writes on a thread, so that the server works while the next rows are made.

    A write that fails raises from every later `finish`, until `discard`, so its transaction can't go on.
    """

    def __init__(self, insert: Callable[[str, Sequence[Row]], None]) -> None:
        self._insert = insert
        self._thread = ThreadPoolExecutor(1, "headerlast-writes")
        self._rows: dict[str, list[Row]] = defaultdict(list)
        self._writes: deque[Future[object]] = deque()

    def insert(self, table: str, rows: Sequence[Row]) -> None:
        self._rows[table] += rows
        if len(self._rows[table]) >= _WRITE_ROWS_OF.get(table, _WRITE_ROWS):
            self.start(self._insert, table, self._rows.pop(table))

    def start(self, write: Callable[..., object], *arguments: object) -> None:
        self._writes.append(self._thread.submit(write, *arguments))
        self._wait(leave=_MAX_WRITES)

    def finish(self) -> None:
        """Return once the server has all that was given."""
        while self._rows:
            self.start(self._insert, *self._rows.popitem())
        self._wait(leave=0)

    def discard(self) -> None:
        """Drop what has not begun, and return once the connection is free."""
        self._rows.clear()
        for write in reversed(self._writes):
            write.cancel()
        while self._writes:
            with contextlib.suppress(Exception):
                self._writes.pop().result()

    def close(self) -> None:
        self.discard()
        self._thread.shutdown()

    def _wait(self, leave: int) -> None:
        while len(self._writes) > leave:
            self._writes[0].result()
            self._writes.popleft()
