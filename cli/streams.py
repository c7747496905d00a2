"""Standard output and standard error, which may be closed, or lose their reader at any time."""

import contextlib
import io
import os
import sys
from typing import Any


class OutputError(Exception):
    """Standard output can't be written. It is no OSError, which a source would take for a fault of its own."""

    def __init__(self, cause: OSError) -> None:
        super().__init__(f"can't write to standard output: {cause.strerror}")
        self.reader_left = isinstance(cause, ConnectionError)


class _Output(io.FileIO):
    """After its first failure it drops all that it is given, so that a later flush can't fail again."""

    _failed = False

    def write(self, data: Any, /) -> int:
        if not self._failed:
            try:
                return super().write(data)
            except OSError as error:
                self._failed = True
                raise OutputError(error) from None
            except KeyboardInterrupt:  # the bytes may be out already, and the buffer would write them again
                self._failed = True
                raise
        return len(data)


class _Messages(io.FileIO):
    """A message that nobody can read is no reason to stop."""

    def write(self, data: Any, /) -> int:
        with contextlib.suppress(OSError):
            return super().write(data) or len(data)
        return len(data)


def guard_streams() -> None:
    # The next file to be opened, such as a store, would take the number of a closed stream.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    encoding = sys.stdout.encoding if sys.stdout else None
    by_line = os.isatty(1) or getattr(sys.stdout, "write_through", False)  # as PYTHONUNBUFFERED asks
    sys.stdin = sys.stdin or io.TextIOWrapper(io.BufferedReader(io.FileIO(0, closefd=False)))
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(io.BufferedWriter(raw), encoding, "backslashreplace", line_buffering=line_buffering)
        for raw, line_buffering in ((_Output(1, "w", False), by_line), (_Messages(2, "w", False), True))
    )
