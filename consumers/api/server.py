"""Runs the read API: one process's server, and the further processes that accept on the same sockets.

aiohttp needs asyncio, so its loop has a thread, and trio is left with the signals and the other processes.
"""

import asyncio
import contextlib
import logging
import socket
import subprocess
from collections.abc import Sequence

import trio

from headerlast.consumers.api.app import App, ServerOptions
from headerlast.consumers.api.pools import Pools, ServedStore
from headerlast.consumers.api.streams import Feed
from headerlast.stream.tasks import open_nursery

_log = logging.getLogger("headerlast")
_RESTART_SECONDS = 1
_STOP_SECONDS = 4


async def _serve(store: ServedStore, options: ServerOptions, pools: Pools, listeners: Sequence[socket.socket]) -> None:
    feed = Feed(store)
    connections = App(store, options, pools, feed, listeners).connections
    try:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(feed.run())
            tasks.create_task(connections.enforce_limits())
            for listener in listeners:
                listener.setblocking(False)
                tasks.create_task(connections.accept(listener, shared=options.shared))
    finally:
        connections.drop_all()


async def serve(store: ServedStore, options: ServerOptions, listeners: Sequence[socket.socket]) -> None:
    """Serve until cancelled, which cuts every connection and waits only for the interrupted work to end."""
    loop = asyncio.new_event_loop()
    stop = asyncio.Event()

    async def until_stopped(pools: Pools) -> None:
        async with asyncio.TaskGroup() as tasks:
            serving = tasks.create_task(_serve(store, options, pools, listeners))
            await stop.wait()
            serving.cancel()

    def run() -> None:
        with (
            contextlib.closing(Pools(store.readers.location)) as pools,
            asyncio.Runner(loop_factory=lambda: loop) as runner,
        ):
            runner.run(until_stopped(pools))

    async with open_nursery() as nursery:
        nursery.start_soon(trio.to_thread.run_sync, run)
        try:
            await trio.sleep_forever()
        finally:
            with contextlib.suppress(RuntimeError):  # the loop has failed, and is closed
                loop.call_soon_threadsafe(stop.set)


async def keep_running(command: Sequence[str], descriptors: Sequence[int]) -> None:
    """Keep a process running until cancelled. It is to stop when its input ends, as it also does if we are killed."""
    while True:
        process = await trio.lowlevel.open_process(
            command, stdin=subprocess.PIPE, pass_fds=descriptors, start_new_session=True
        )
        assert process.stdin
        try:
            status = await process.wait()
        finally:
            with trio.move_on_after(_STOP_SECONDS, shield=True):
                await process.stdin.aclose()
                await process.wait()
            process.kill()
        await trio.sleep(_RESTART_SECONDS)
        _log.warning("serving process %d ended with status %d, so another takes its place", process.pid, status)
