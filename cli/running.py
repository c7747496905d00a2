"""Runs a command's work in trio, until it is done or a signal stops it, and says how far it is."""

import contextlib
import ctypes
import functools
import gc
import logging
import os
import platform
import signal
import sys
import time
from collections.abc import Awaitable, Callable
from typing import Any

import trio

from headerlast.cli import printing
from headerlast.consumers import Summary
from headerlast.consumers.pipeline.trust import names_hash
from headerlast.stream.limits import MIB
from headerlast.stream.networks import name_of
from headerlast.stream.source import Bound, Source
from headerlast.stream.tasks import open_nursery

_log = logging.getLogger("headerlast")
# A run that is over before this needs no bar.
_BAR_AFTER_SECONDS = 1
_BAR_SECONDS = 0.25
LOG_SECONDS = 10
# After a signal, a command that neither stops nor gets further in this time just exits. A store is safe either way.
_STOP_SECONDS = 6
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8

# The number of ledgers done, and the last of them.
Progress = Callable[[], tuple[int, int | None]]


def tune_memory() -> None:
    """Settings for the whole process, which the library leaves to its caller."""
    # Ingestion makes many short-lived objects and no cycles, and a collection looks at every cached bucket.
    gc.set_threshold(100_000, 20, 100)
    # Arrow's own allocator would keep spare memory beside that of malloc.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    # glibc would give a ledger's buffers back to the system, only to fault each page in again for the next.
    # With one arena, what one thread frees serves the others.
    if platform.libc_ver()[0] == "glibc":
        for option, size in ((_M_TRIM_THRESHOLD, 64 * MIB), (_M_MMAP_THRESHOLD, 16 * MIB), (_M_ARENA_MAX, 1)):
            ctypes.CDLL(None).mallopt(option, size)


def run(
    work: Callable[[], Awaitable[object]],
    *beside: Callable[[], Awaitable[object]],
    done: Callable[[], int] = lambda: 0,
) -> bool:
    """False if SIGINT or SIGTERM cancelled the work. Stopping may go on for as long as `done` rises."""
    finished, scope = False, trio.CancelScope()

    def give_time() -> None:
        seen = done()
        signal.signal(signal.SIGALRM, lambda *_: give_time() if done() > seen else os._exit(1))
        signal.alarm(_STOP_SECONDS)

    async def main() -> None:
        nonlocal finished
        token = trio.lowlevel.current_trio_token()

        def stop(*_: object) -> None:
            """A plain handler, since it has to run even while a write to standard output blocks trio."""
            if not signal.getitimer(signal.ITIMER_REAL)[0]:
                give_time()
                with contextlib.suppress(trio.RunFinishedError):
                    token.run_sync_soon(scope.cancel)

        signal.signal(signal.SIGINT, stop)
        signal.signal(signal.SIGTERM, stop)
        async with open_nursery() as nursery:
            for task in beside:
                nursery.start_soon(task)
            with scope:
                await work()
                finished = True
            nursery.cancel_scope.cancel()

    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        trio.run(main)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    return finished


def progress(done: Progress, source: Source | None, end: Bound | None = None) -> Callable[[], Awaitable[None]]:
    """A task that draws a bar on a terminal's stderr, and logs a line now and then elsewhere."""

    def measure() -> tuple[int, int | None, str]:
        count, last = done()
        goal = end if isinstance(end, int) else source.last_ledger if source else None
        left = max(goal - last, 0) if goal and last else None
        rate = count / max(time.monotonic() - began, 1e-3)
        text = f"ledger {last}, {rate:,.1f} ledgers/s" if last else "no new ledger yet"
        if left and rate:
            minutes, seconds = divmod(round(left / rate), 60)
            text += f", {minutes // 60}:{minutes % 60:02}:{seconds:02} left"
        return count, None if left is None else count + left, text

    async def log() -> None:
        while True:
            await trio.sleep(LOG_SECONDS)
            _log.info("%s", measure()[2])

    async def draw() -> None:
        await trio.sleep(_BAR_AFTER_SECONDS)
        from rich import console, progress

        columns = progress.BarColumn(), progress.TextColumn("{task.description}")
        screen = console.Console(stderr=True, soft_wrap=True)
        with progress.Progress(
            *columns, console=screen, transient=True, auto_refresh=False, redirect_stdout=sys.stdout.isatty()
        ) as bar:
            task = bar.add_task("", total=None)
            while True:
                count, total, text = measure()
                bar.update(task, completed=count, total=total, description=text, refresh=True)
                await trio.sleep(_BAR_SECONDS)

    began = time.monotonic()
    return draw if sys.stderr.isatty() else log


def run_on(
    work: Callable[..., Awaitable[object]], source: Source, flags: dict[str, Any], *, quiet: bool = False
) -> tuple[Summary, bool]:
    """Call an entry point that reads `source`, with the flags as its options. Return its summary, and if it ended."""
    summary = flags.pop("summary", None) or Summary()
    beside = [] if quiet else [progress(lambda: (summary.ledgers, summary.last_ledger), source, flags["end"])]
    return summary, run(functools.partial(work, summary=summary, **flags), *beside, done=lambda: summary.ledgers)


def ends(source: Source, flags: dict[str, Any]) -> bool:
    """Whether a run with these flags is known to end by itself."""
    return source.finite or flags["end"] is not None or names_hash(flags["trust"])


def describe(summary: Summary) -> str:
    return (
        f"{printing.count(summary.ledgers, 'ledger')} of {name_of(str(summary.network))} "
        f"({summary.first_ledger} to {summary.last_ledger}), {printing.count(summary.transactions, 'transaction')}"
    )


def caveats(summary: Summary) -> list[str]:
    notes = {
        "ledger": (summary.unchecked_tx_sets, "came without TX_SET: signatures and base fees are unchecked"),
        "transaction": (summary.unproven_transactions, "with unproven events: core rewrote them after hashing"),
        "transfer": (summary.unproven_transfers, f"that no hash covers, beside {summary.proven_transfers:,} proven"),
    }
    return [f"{printing.count(number, noun)} {note}" for noun, (number, note) in notes.items() if number]
