"""Nothing that can't be had again is destroyed without consent."""

import logging
from collections.abc import Sequence

from headerlast.stream.errors import UsageError

_log = logging.getLogger("headerlast")


class ConsentError(UsageError):
    """The call would destroy something, so it has changed nothing. `losses` has a sentence for each thing."""

    losses: Sequence[str] = ()


def require_consent(losses: Sequence[str], yes: bool) -> None:
    """Call this before the first change. With consent, the losses are logged as warnings."""
    if losses and not yes:
        error = ConsentError("; ".join(losses), hint="Nothing was changed. To go on, pass `yes=True`.")
        error.losses = tuple(losses)
        raise error
    for loss in losses:
        _log.warning("%s", loss)
