"""The writer's lock on a PostgreSQL store.

It is an advisory lock of the very session that writes. So whatever loses the lock has lost the session, and with
it any transaction that it could commit. That holds only if no pooler lends the session to others.

A writer that is frozen, as by SIGSTOP or a paused container, keeps its session, because its kernel still answers.
So a live writer speaks every few seconds, and whoever wants the lock ends a session that has long been silent.
"""

import contextlib
import logging
import threading
from typing import Any

import psycopg

from headerlast.consumers.db.database import locked
from headerlast.stream.errors import UsageError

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


def refuse_shared_session(db: psycopg.Connection[Any], settings: dict[str, Any], name: str) -> None:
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


class SessionLock:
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
