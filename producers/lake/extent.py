"""Which ledgers a lake holds, found without listing it all. Calls block."""

import itertools
from bisect import bisect_left
from collections.abc import Callable

from headerlast.producers.lake.layout import SUFFIXES, Layout, ledgers_in
from headerlast.producers.lake.objects import Objects
from headerlast.producers.lake.web import WebObjects
from headerlast.stream.errors import UsageError
from headerlast.stream.source import FIRST_LEDGER

# Without a listing, an end is told from a hole by looking so many batches beyond it, at every so many looks.
_BEYOND = [2**power for power in range(1, 11)]
_LOOKS = 60


class Listed:
    """Keys sort newest first, so one page of a listing gives the newest batch at or before any ledger."""

    def __init__(self, objects: Objects, layout: Layout) -> None:
        self._objects, self._layout = objects, layout

    def newest(self, near: int | None = None) -> int | None:
        """The lake's last ledger. `near` is one that it probably holds, or comes to next."""
        ledgers = ledgers_in(self._objects.newest_key() or "")
        return ledgers[-1] if ledgers else None

    def next_held(self, low: int, last: int) -> int:
        """The first ledger from `low` on that the lake holds, given that it holds `last`."""

        def reached(ledger: int) -> bool:
            after_key = self._layout.stems(self._layout.batch_of(ledger).stop)[0] + "~"
            ledgers = ledgers_in(self._objects.newest_key(after_key) or "")
            return ledgers is not None and ledgers.stop > low

        return _first(range(low, last), reached)


class Probed:
    """Asks for single keys, outwards from a batch that is known to be there. All numbers in here count batches."""

    def __init__(self, objects: WebObjects, layout: Layout) -> None:
        self._objects, self._layout, self._size = objects, layout, layout.ledgers_per_batch
        self._newest: int | None = None
        self._looks = 0

    def _has(self, batch: int) -> bool:
        stems = self._layout.stems(batch * self._size) if 0 <= batch * self._size < 2**32 else []
        return any(self._objects.has(stem + suffix) for suffix in SUFFIXES for stem in stems)

    def _foothold(self, near: int | None) -> int:
        batch = (near or FIRST_LEDGER) // self._size
        if (found := next(filter(self._has, [batch, batch - 1]), None)) is not None:
            return found
        if ledgers := ledgers_in(self._objects.newest_key() or ""):
            return ledgers.start // self._size
        around = (batch + sign * step for step in _BEYOND for sign in (-1, 1))
        if (found := next(filter(self._has, [FIRST_LEDGER // self._size, *around]), None)) is not None:
            return found
        raise UsageError(
            f"the lake {self._objects.name} can't be listed, and has no ledger near {near or FIRST_LEDGER}",
            hint="Pass --start with the number of a ledger that it holds.",
        )

    def newest(self, near: int | None = None) -> int | None:
        ahead: int | None = self._foothold(near) if self._newest is None else self._newest
        thorough, self._looks = self._looks % _LOOKS == 0, self._looks + 1
        while (batch := ahead) is not None:
            step = next(2**power for power in itertools.count() if not self._has(batch + 2**power))
            end = _first(range(batch + step // 2 + 1, batch + step), lambda other: not self._has(other))
            self._newest = last = end - 1
            ahead = next(filter(self._has, [last + step for step in _BEYOND]), None) if thorough else None
        return (last + 1) * self._size - 1

    def next_held(self, low: int, last: int) -> int:
        batch, top = low // self._size, last // self._size
        reach = next(r for r in (2**p - 1 for p in itertools.count()) if batch + r >= top or self._has(batch + r))
        return max(_first(range(batch + reach // 2, min(batch + reach, top)), self._has) * self._size, low)


def _first(numbers: range, holds: Callable[[int], bool]) -> int:
    """The first number from which on something holds, or the one after them all."""
    return numbers.start + bisect_left(numbers, True, key=holds)
