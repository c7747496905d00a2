"""Lets a source that holds ledgers, which can't be had again, pass them on when its run is cancelled."""

import contextlib
from collections.abc import AsyncIterator

import trio

from headerlast.stream.source import Source
from headerlast.stream.tasks import open_nursery

_STOP_SECONDS = 3


@contextlib.asynccontextmanager
async def until_emptied(source: Source) -> AsyncIterator[trio.Event]:
    """A cancellation stops the source, and sets the event. If the source agrees, the block gets some time to end."""
    scope, stopped, ended = trio.CancelScope(shield=True), trio.Event(), trio.Event()

    async def watch() -> None:
        try:
            await ended.wait()
        finally:
            if not ended.is_set():
                stopped.set()
                scope.relative_deadline, scope.shield = _STOP_SECONDS, source.stop()

    async with open_nursery() as nursery:
        nursery.start_soon(watch)
        try:
            with scope:
                yield stopped
        finally:
            ended.set()
