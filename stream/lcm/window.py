"""Bytes that are still arriving, and how one LCM is taken from them, some values at a time.

Values are walked where they lie in the window, and keep the window's buffer. So a buffer is never changed:
reading on makes a new one, of about a run, which the allocator can use again once its values are done with.
"""

import io
from collections.abc import Callable

from msgspec import Struct

from headerlast.stream import limits
from headerlast.stream.errors import CutShortError, DataError
from headerlast.stream.xdr.plan import Plan
from headerlast.stream.xdr.walker import Spans, Walk, WalkError

# Enough for a ledger's header, so that a folder can be sorted without reading much of each file.
_LEAST_READ_BYTES = 16 * 1024
# The most that is walked at once. Long runs cost less Python, and short ones leave less for after the LCM's end. So
# a run is a third of what is left, where that is known.
_RUN_CHUNKS = 4


class Window:
    """`data[at:]` has arrived and is not yet taken. `read` returns up to so many bytes, or none at the end.

    An input that can `rewind` by so many bytes saves a copy: what is left is read again, together with what follows.
    """

    def __init__(
        self,
        read: Callable[[int], bytes] = lambda size: b"",
        data: bytes = b"",
        offset: int = 0,
        rewind: Callable[[int], object] | None = None,
    ) -> None:
        self.read_more, self._rewind = read, rewind
        self.data, self.at = data, 0
        self.offset = offset  # of `at` in the whole input
        self._holds_the_end = False

    def fill(self, size: int) -> bool:
        """Look `size` bytes ahead; false if the input ends first."""
        missing = size - (len(self.data) - self.at)
        if missing > 0 and self._rewind and not self._holds_the_end and size <= (_RUN_CHUNKS + 1) * limits.CHUNK_BYTES:
            self._rewind(len(self.data) - self.at)
            self.data, self.at = self.read_more(max(size, _LEAST_READ_BYTES)), 0
            missing = size - len(self.data)
            self._holds_the_end = missing > 0
        if missing > 0:
            parts: list[bytes | memoryview] = []
            most = limits.CHUNK_BYTES if size > _LEAST_READ_BYTES else _LEAST_READ_BYTES
            while missing > 0 and (part := self.read_more(most)):
                parts.append(part)
                missing -= len(part)
            if parts:
                rest = memoryview(self.data)[self.at :]
                self.data, self.at = b"".join([rest, *parts] if rest else parts), 0
        return missing <= 0

    def skip(self, size: int) -> None:
        self.at += size
        self.offset += size


class Values(Struct, frozen=True):
    """`count` values that lie in `data` from `start` to `end`, with the columns of the plan that walked them."""

    data: bytes
    start: int
    end: int
    count: int
    columns: list[Spans]


def too_large(offset: int) -> DataError:
    return DataError(f"the LCM at byte {offset:,} is over the limit of 256 MiB", offset=offset)


def cut_short(offset: int) -> DataError:
    return CutShortError(f"it is cut short in the LCM at byte {offset:,}", offset=offset)


class Arrival:
    """The bytes of the one LCM that comes next in a window. `size` is its length, where the input states that.

    Without a size there is no telling whether more will come, so `patient` says whether to wait for whole runs.
    """

    def __init__(self, window: Window, size: int | None = None, *, patient: bool = True) -> None:
        self._window, self._size, self._patient = window, size, patient
        self._start = window.offset
        self._end = window.offset + (limits.MAX_LCM_BYTES if size is None else size)

    def word(self) -> bytes:
        """The next four bytes, which are not taken."""
        window = self._window
        window.fill(min(4, self._left()))
        return window.data[window.at : window.at + min(4, self._left())]

    def gather(self) -> int:
        """Wait for about a run's bytes, and return their number. A short remainder goes with the run before it."""
        window, left, chunk = self._window, self._left(), limits.CHUNK_BYTES
        size = 2 * chunk if self._size is None else min(max(left // 3, chunk), _RUN_CHUNKS * chunk)
        size = left if left <= size + chunk else size
        # With no size, the window may hold many LCMs, and to top it up for each would copy it as many times.
        if self._patient and (self._size is not None or len(window.data) - window.at < size // 4):
            window.fill(size)
        return size

    def values(self, plan: Plan, most: int) -> Values:
        """As many whole values as a run holds, and at least one."""
        size, window = min(self.gather() + limits.CHUNK_BYTES, self._left()), self._window
        data, start = window.data, window.at
        try:
            columns, count, end = plan.machine.take(data, start, min(start + size, len(data)), most)
        except WalkError as error:
            raise self._malformed(plan, error, data, window.offset - start) from None
        if not count:
            return self.value(plan)
        window.skip(end - start)
        return Values(data, start, end, count, columns)

    def value(self, plan: Plan) -> Values:
        """One value, however long. It is walked as it arrives, and no byte of it twice."""
        window, walk = self._window, Walk(plan.machine)
        size = self._advance(plan, walk, memoryview(window.data)[window.at :])
        if size is None:
            held = io.BytesIO()
            held.write(memoryview(window.data)[window.at :])
            while size is None:
                if held.tell() >= self._left() or not held.write(window.read_more(limits.CHUNK_BYTES // 4)):
                    raise self._cut_short(held.tell())
                with held.getbuffer() as view:
                    size = self._advance(plan, walk, view)
            window.data, window.at = held.getvalue(), 0
        start = window.at
        window.skip(size)
        return Values(window.data, start, start + size, 1, walk.marks(start))

    def finish(self) -> None:
        """The LCM has ended: fail if its stated size says otherwise."""
        if self._size is not None and self._left():
            if not self._window.fill(1):
                raise self._cut_short(0)
            at = self._window.offset
            raise _shape_error(DataError, at, "malformed LedgerCloseMeta: bytes are left over after it")

    def _left(self) -> int:
        return self._end - self._window.offset

    def _advance(self, plan: Plan, walk: Walk, view: memoryview) -> int | None:
        try:
            return walk.advance(view[: self._left()])
        except WalkError as error:
            raise self._malformed(plan, error, view.tobytes(), self._window.offset) from None

    def _cut_short(self, held: int) -> DataError:
        if self._size is not None and held < self._left():
            return cut_short(max(self._start - 4, 0))  # where its size was stated
        if self._size is None and held >= self._left():
            return too_large(self._start)
        at = self._window.offset + min(held, self._left())
        return _shape_error(CutShortError, at, "malformed LedgerCloseMeta: it is cut short")

    def _malformed(self, plan: Plan, error: WalkError, data: bytes, offset: int) -> DataError:
        explained = plan.explain(error, data)
        return _shape_error(DataError, offset + (explained.offset or 0), explained.message, explained.hint)


def _shape_error(kind: type[DataError], offset: int, cause: str, hint: str | None = None) -> DataError:
    return kind(f"shape check failed at byte {offset:,}: {cause}", offset=offset, hint=hint)
