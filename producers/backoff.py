"""Waiting between tries."""

import trio

_FIRST_SECONDS = 0.05


class Backoff:
    """Each wait is twice the last, up to `cap` seconds, until `reset`."""

    def __init__(self, cap: float) -> None:
        self._cap = cap
        self.failures = 0

    def reset(self) -> None:
        self.failures = 0

    async def wait(self, at_least: float = 0) -> None:
        delay = min(_FIRST_SECONDS * 2 ** min(self.failures, 20), self._cap)
        self.failures += 1
        await trio.sleep(max(delay, at_least))
