"""The ledger header: the fields that checks and stores need, beside its bytes."""

from hashlib import sha256
from typing import TYPE_CHECKING

from msgspec import Struct

from headerlast.stream.text import brief_repr
from headerlast.stream.xdr.pack import read_opaque
from headerlast.stream.xdr.plan import Plan

if TYPE_CHECKING:
    from stellar_sdk import xdr as sdk

_HEADER = Plan(
    "LedgerHeader",
    "ledgerSeq",
    "previousLedgerHash",
    "scpValue.closeTime",
    "ledgerVersion",
    "scpValue.txSetHash",
    "txSetResultHash",
    "scpValue.upgrades.*",
    "scpValue.ext.proposedValue|proposedMsValue",  # the arms of the EMPTY_TX_SET kinds
)


class Tip(Struct, frozen=True):
    """As much of a ledger as the next one is checked against. `close_time` is in Unix seconds."""

    sequence: int
    hash: bytes
    close_time: int
    version: int

    __repr__ = brief_repr


class Header(Tip, frozen=True):
    """A ledger's header. `upgrades` are the proposed ones, as XDR."""

    previous_hash: bytes
    tx_set_hash: bytes
    result_hash: bytes
    upgrades: tuple[bytes, ...]
    empty_tx_set: bool
    xdr: bytes

    @classmethod
    def parse(cls, xdr: bytes) -> "Header":
        (sequence,), (previous,), (time,), (version,), (tx_set,), (results,), upgrades, empty = _HEADER.parts(xdr)
        return cls(
            sequence=int.from_bytes(sequence),
            hash=sha256(xdr).digest(),
            previous_hash=previous,
            close_time=int.from_bytes(time),
            version=int.from_bytes(version),
            tx_set_hash=tx_set,
            result_hash=results,
            upgrades=tuple(map(read_opaque, upgrades)),
            empty_tx_set=bool(empty),
            xdr=xdr,
        )

    def decode(self) -> "sdk.LedgerHeader":
        """The whole header as stellar-sdk's type."""
        from stellar_sdk import xdr as sdk

        return sdk.LedgerHeader.from_xdr_bytes(self.xdr)
