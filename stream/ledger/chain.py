"""Every rule on how ledgers fit together: one network, each ledger after the last, and one hash for each number."""

from msgspec import Struct

from headerlast.stream.errors import DataError, gap
from headerlast.stream.networks import name_of
from headerlast.stream.wire.header import Tip

_KEEP_APART = "Each one needs a store, a cursor or a folder of its own."


class Position(Struct, frozen=True):
    """How far a reader has got. A store, a cursor, a token and an exported table all resume from one of these.

    `tip` is its last ledger and `first_ledger` its first, where it knows that. With no tip yet, `first_ledger` is
    the ledger at which an earlier run began, and which the reader still has to get.
    """

    network: str | None = None
    tip: Tip | None = None
    first_ledger: int | None = None


def check_chain(previous: Tip | None, sequence: int, previous_hash: bytes) -> None:
    """Refuse a ledger that does not follow on `previous`."""
    if previous is None:
        return
    if sequence > previous.sequence + 1:
        raise gap(previous.sequence + 1, sequence - 1, f"ledger {sequence} follows ledger {previous.sequence}")
    if sequence <= previous.sequence:
        raise DataError(
            f"ledger {sequence} fails the chain check: it follows ledger {previous.sequence}", ledger=sequence
        )
    if previous_hash != previous.hash:
        raise other_chain(sequence, f"its previousLedgerHash is not the hash of ledger {previous.sequence}")


def check_repeat(header: Tip, known_hash: bytes | None, tip: Tip | None = None) -> None:
    """Refuse a ledger that the reader has had before, if it can't be of the reader's chain."""
    if known_hash not in (None, header.hash):
        raise other_chain(header.sequence, "its hash differs from the one already seen for it")
    if tip and header.close_time > tip.close_time:
        raise other_chain(header.sequence, f"it closed later than ledger {tip.sequence}, the last one seen")


def check_network(subject: str, actual: str, wanted: str | None) -> None:
    """`subject` opens the message, as in "the source is"."""
    if wanted not in (None, actual):
        raise DataError(
            f"wrong network: {subject} {name_of(actual)}, not {name_of(str(wanted))}",
            hint=f"Check `network=`. Networks don't mix. {_KEEP_APART}",
        )


def other_chain(sequence: int, cause: str) -> DataError:
    return DataError(
        f"ledger {sequence} fails the chain check: {cause}",
        ledger=sequence,
        hint=f"It belongs to another chain, such as a network that was reset. {_KEEP_APART}",
    )
