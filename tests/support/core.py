"""A stand-in for stellar-core's end of METADATA_OUTPUT_STREAM."""

import os
import threading
import time

from headerlast.stream.lcm.to_lcm import mark

# Core writes through a buffer, so a large ledger takes several calls.
BUFFER_BYTES = 16 * 1024


class Core:
    """Takes a ledger for delivered once its write returns, and never sends it again.

    It dies when it writes to a pipe that has no reader, and creates a regular file if the path is missing.
    """

    def __init__(self, path, lcms):
        self.path, self.lcms = path, lcms
        self.delivered = min(lcms) - 1

    def run(self, until=None, pause=lambda: 0, crash_after=lambda marked: None):
        """One life of the process. `crash_after` may say how many of a ledger's bytes it gets to write."""
        fd = os.open(self.path, os.O_CREAT | os.O_WRONLY | os.O_APPEND, 0o644)
        try:
            while self.delivered < (until or max(self.lcms)):
                time.sleep(pause())
                marked = mark(self.lcms[self.delivered + 1])
                left = marked[: crash_after(marked)]
                whole = len(left) == len(marked)
                while left:
                    left = left[os.write(fd, left[:BUFFER_BYTES]) :]
                if not whole:
                    return "crashed"
                self.delivered += 1
        except BrokenPipeError:
            return "SIGPIPE"
        finally:
            os.close(fd)
        return "finished"

    def start(self, **life):
        thread = threading.Thread(target=self.run, kwargs=life, daemon=True)
        thread.start()
        return thread
