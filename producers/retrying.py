"""Which failures are waited out, and for how long."""

import logging
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import TypeVar

import trio

from headerlast.stream.errors import UnreachableError

_T = TypeVar("_T")
_log = logging.getLogger("headerlast")
_FIRST_SECONDS, _LONGEST_SECONDS = 0.05, 30
_RATE_LIMIT_SECONDS = 1
# A failure that is not waited out gets so many tries, which take a second or two.
_TRIES = 6


class Backoff:
    """Each wait is twice the last, up to `cap` seconds, until `reset`."""

    def __init__(self, cap: float = _LONGEST_SECONDS) -> None:
        self._cap = cap
        self.failures = 0

    def reset(self) -> None:
        self.failures = 0

    async def wait(self, at_least: float = 0) -> None:
        delay = min(_FIRST_SECONDS * 2 ** min(self.failures, 20), self._cap)
        self.failures += 1
        await trio.sleep(max(delay, at_least))


@dataclass(eq=False)
class PassingError(Exception):
    """A failure that another try may mend, after `wait` seconds at the least.

    The server wants fewer requests if `limited`, and has `refused` the key. A smaller request may do if this one was
    `too_much`. A reply that is `broken` again and again may be a proxy's way to say the same.
    """

    cause: str
    _: KW_ONLY
    wait: float = 0
    limited: bool = False
    refused: bool = False
    too_much: bool = False
    broken: bool = False


class Retries:
    """The tries at one server. If `patient`, it is waited for without end, but only once it has answered.

    Until then its address may be wrong. Nor does a key that it keeps refusing come right by waiting.
    """

    def __init__(self, name: str, *, patient: bool) -> None:
        self.name, self._patient = name, patient
        self.answered = False
        self.count = 0

    def run(self, attempt: Callable[[], _T]) -> _T:
        """Call `attempt` until it raises no `PassingError`. This blocks a thread of trio's, until it is cancelled."""
        backoff, counted = Backoff(), 0
        while True:
            trio.from_thread.check_cancelled()
            try:
                result = attempt()
            except PassingError as error:
                self.count += 1
                self.answered |= error.limited
                counted = counted + 1 if error.refused or not (self.answered and self._patient) else 0
                if counted >= _TRIES:
                    raise UnreachableError(f"can't read {self.name}: {error.cause}") from None
                if self.answered:
                    _log.warning("%s: %s; trying again", self.name, error.cause)
                trio.from_thread.run(backoff.wait, max(error.wait, _RATE_LIMIT_SECONDS * error.limited))
            else:
                self.answered = True
                return result
