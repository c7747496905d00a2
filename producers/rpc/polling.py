"""When to ask for the next ledger, so that few requests are paid for and none comes late.

Close times give the interval between ledgers, and our own clock gives the phase: a poll that finds a ledger just
after one that didn't shows when it arrived. A first poll that succeeds may have been late, so each such poll
moves the next one earlier, until one misses again.
"""

from collections import deque

_STEP_SECONDS = 0.5
# The public networks close a ledger every 5 to 6 s. Any other source is asked at least as often.
_USUAL_SECONDS, _LONGEST_SECONDS = 5, 6
_REMEMBERED_CLOSES = 16
# Polls one step apart for a ledger that is due. After these the network has stalled, and they spread out.
_EAGER_POLLS = 6


class Polling:
    def __init__(self) -> None:
        self._closes: deque[int] = deque(maxlen=_REMEMBERED_CLOSES)
        self._early: float = _LONGEST_SECONDS  # the phase is not known yet
        self._due = 0.0
        self._late = 0
        self._missed = False

    def closed(self, close_time: int) -> None:
        self._closes.append(close_time)

    def found(self, asked_at: float) -> float:
        """A poll has brought the server's latest ledger. Returns the time for the next."""
        closes = self._closes
        interval = (closes[-1] - closes[0]) / (len(closes) - 1) if len(closes) > 1 else _USUAL_SECONDS
        self._due = asked_at + min(interval, _LONGEST_SECONDS)
        self._early = _STEP_SECONDS / 4 if self._missed else min(2 * self._early, _LONGEST_SECONDS)
        self._missed, self._late = False, 0
        return max(self._due - self._early, asked_at + _STEP_SECONDS)

    def missed(self, asked_at: float) -> float:
        """A poll has brought nothing. Returns the time for the next."""
        self._missed = True
        self._late += asked_at >= self._due
        return asked_at + min(_STEP_SECONDS * max(self._late - _EAGER_POLLS, 1), _USUAL_SECONDS)
