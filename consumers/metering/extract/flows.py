"""The `inflow` and `outflow` meters: what `transfers()` gives, without fees, by recipient or by sender."""

from collections.abc import Iterator

from headerlast.consumers.metering.extract.fields import symbol
from headerlast.consumers.metering.extract.matching import AMOUNT, Matcher
from headerlast.consumers.metering.extract.patterns import ANY_ADDRESS, Pattern, address
from headerlast.consumers.metering.extract.reading import Claim
from headerlast.stream.ledger.columns import Columns
from headerlast.stream.tables.movement import Movement, from_event
from headerlast.stream.tables.transfers import eventless_movements
from headerlast.stream.xdr.addresses import contract_text

_TRANSFER = symbol("transfer"), ANY_ADDRESS, ANY_ADDRESS
_FIRST, _SECOND = address("topics[1]"), address("topics[2]")
# A mint or a clawback with two addresses names the admin first.
_LAST = address("topics[2]", "topics[1]")
_INWARD = [
    Pattern(_TRANSFER, _SECOND, AMOUNT, source=_FIRST, minds_issuer=True),
    Pattern((symbol("mint"), ANY_ADDRESS), _LAST, AMOUNT, minted=True),
]
_OUTWARD = [
    Pattern(_TRANSFER, _FIRST, AMOUNT, minds_issuer=True),
    Pattern((symbol("burn"), ANY_ADDRESS), _FIRST, AMOUNT),
    Pattern((symbol("clawback"), ANY_ADDRESS), _LAST, AMOUNT),
]


class Flows(Matcher):
    """A reading's source is the sender, or for a mint the token's contract."""

    def __init__(self, *, inward: bool) -> None:
        self._inward = inward
        self.patterns = _INWARD if inward else _OUTWARD

    def claim(self, xdr: bytes, columns: Columns) -> Claim | None:
        movement = from_event(columns.network, xdr, 0, 0, 0, 0)
        return self._claim(movement, columns) if movement else None

    def derived(self, columns: Columns) -> Iterator[tuple[int, Claim]]:
        return ((one.row, claim) for one in eventless_movements(columns) if (claim := self._claim(one, columns)))

    def _claim(self, movement: Movement, columns: Columns) -> Claim | None:
        device = movement.recipient if self._inward else movement.sender
        source = movement.sender or contract_text(movement.contract)
        return Claim(movement.contract, device, columns.ledger.close_time, movement.amount, source) if device else None
