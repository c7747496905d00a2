"""How the entry points that run in trio meet Ctrl-C, and callers that are not in trio.

trio raises KeyboardInterrupt at any line of unprotected code, and in the main task also inside a shielded wait.
Either would break a commit in two. So the work runs in a protected task of its own, while its caller only waits:
the interrupt lands in the caller, and reaches the work as a plain cancellation.
"""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

import trio

from headerlast.stream.errors import UsageError
from headerlast.stream.tasks import open_nursery

_T = TypeVar("_T")


def require_trio(name: str) -> None:
    if not trio.lowlevel.in_trio_task():
        raise UsageError(
            f"{name} runs only in trio, and this is another event loop, such as asyncio's",
            hint=f"Use `async for ledger in read(source)`, or `await asyncio.to_thread(trio.run, {name}, …)`.",
        )


@trio.lowlevel.enable_ki_protection
async def uninterrupted(work: Callable[[], Awaitable[_T]]) -> _T:
    """Await `work`. Ctrl-C cancels it, and is raised here once it has ended."""
    results: list[_T] = []

    @trio.lowlevel.enable_ki_protection
    async def run() -> None:
        results.append(await work())

    async with open_nursery() as nursery:
        nursery.start_soon(run)
    return results[0]


@contextlib.asynccontextmanager
async def until_emptied(stop: Callable[[], bool] | None, seconds: float) -> AsyncIterator[trio.CancelScope]:
    """A cancellation calls a source's `stop`. If that agrees, the block goes on until its scope's deadline."""
    scope, ended = trio.CancelScope(shield=stop is not None), trio.Event()

    @trio.lowlevel.enable_ki_protection
    async def watch() -> None:
        try:
            await ended.wait()
        finally:
            if not ended.is_set():
                scope.relative_deadline, scope.shield = seconds, bool(stop and stop())

    async with open_nursery() as nursery:
        nursery.start_soon(watch)
        try:
            with scope:
                yield scope
        finally:
            ended.set()
