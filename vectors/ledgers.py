"""The ledgers that the vectors are cut from, closed by the emulator's chain, and ways to alter them."""

from collections.abc import Sequence
from hashlib import sha256
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from headerlast.producers.emulator import values
from headerlast.producers.emulator.chain import Chain
from headerlast.producers.emulator.transactions import Account, Builder, Draft, Operation, invoke
from headerlast.stream import Close, Header, Record, Tx, TxRun, TxSet, Upgrade
from headerlast.stream.networks import PASSPHRASES
from headerlast.stream.xdr.pack import ONE, ZERO, array, i64, opaque, u32, u64

NETWORK = PASSPHRASES["standalone"]
CONTRACT = b"\xcc" * 32
EVENT = values.event(CONTRACT, [values.symbol("used")], values.i128(5))
OTHER_EVENT = values.event(CONTRACT, [values.symbol("used")], values.i128(6))
_FIRST_CLOSE_TIME = 1_767_225_600

Part = Record | Tx
_P = TypeVar("_P", bound=Part)


class Ledger(Struct, frozen=True):
    """A ledger's records, and what a reader should make of them. That is known from how they were made."""

    records: list[Part]
    tx_hashes: list[bytes]
    unproven: int = 0

    def first(self, kind: type[_P]) -> _P:
        return next(record for record in self.records if isinstance(record, kind))

    def splice(self, kind: type[Part], *new: Part) -> "Ledger":
        """With these records in place of the first of a kind."""
        at = self.records.index(self.first(kind))
        return replace(self, records=[*self.records[:at], *new, *self.records[at + 1 :]])

    def before(self, kind: type[Part], *new: Part) -> "Ledger":
        return self.splice(kind, *new, self.first(kind))

    def change(self, kind: type[Part], **fields: Any) -> "Ledger":
        return self.splice(kind, replace(self.first(kind), **fields))

    def change_header(self, old: bytes, new: bytes) -> "Ledger":
        return self.change(Close, header=Header.parse(self.first(Close).header.xdr.replace(old, new, 1)))

    def with_set(self, tx_set: TxSet) -> "Ledger":
        """With another tx set, and a header that has its hash."""
        header, envelopes = self.first(Close).header, [r.envelope for r in self.records if isinstance(r, Tx)]
        digest = sha256(b"".join(tx_set.preimage(header.previous_hash, envelopes))).digest()
        return self.splice(TxSet, tx_set).change_header(header.tx_set_hash, digest)

    def with_empty_set_value(self, tx_set_hash: bytes = bytes(32)) -> "Ledger":
        """With an `scpValue` of the kind STELLAR_VALUE_EMPTY_TX_SET. The ledger must have no upgrades."""
        header = self.first(Close).header
        time = u64(header.close_time) + array([])
        proposed = header.tx_set_hash + header.previous_hash + u32(header.version) + ZERO + bytes(32) + opaque(b"")
        return self.change_header(header.tx_set_hash + time + ZERO, tx_set_hash + time + u32(2) + proposed)


class Maker:
    """Makes one chain. Signatures are filler, as no reader checks them against keys."""

    def __init__(self, version: int = 25, genesis: bytes = b"vectors") -> None:
        self._chain, self._builder = Chain(genesis, version), Builder(NETWORK)
        self._sender, self._other = (Account(bytes([n]) * 32, lambda _: b"\x55" * 64) for n in (0xAA, 0xBB))

    def close(self, *drafts: Draft, upgrades: Sequence[Upgrade] = (), evicted: Sequence[bytes] = ()) -> Ledger:
        """Classic transactions must come first."""
        close_time = _FIRST_CLOSE_TIME + 5 * self._chain.sequence
        closed = self._chain.close(close_time, drafts, upgrades, evicted)
        records: list[Part] = [
            part for record in closed for part in (record if isinstance(record, TxRun) else [record])
        ]
        return Ledger(records, [draft.hash for draft in drafts])

    def _draft(self, operation: Operation, *, bumped: bool = False) -> Draft:
        sponsor = self._other if bumped else None
        return self._builder.transaction(self._chain.sequence, self._sender, operation, sponsor=sponsor)

    def smallest(self) -> Draft:
        """A transaction that bumps a sequence number, with all that no hash covers left empty."""
        draft = self._draft(Operation(u32(11) + i64(0), u32(11) + ZERO))
        return altered(draft, fee_changes=ZERO, meta=u32(4) + ZERO * 2 + ONE + ZERO * 7)

    def payment(self, *, bumped: bool = False, events: Sequence[bytes] | None = None) -> Draft:
        """A payment of 70 stroops, with its own event unless others are given."""
        operation = self._builder.payment(self._chain.sequence, self._sender, self._other, 70)
        return self._draft(operation if events is None else replace(operation, events=events), bumped=bumped)

    def eventless_payment(self) -> Draft:
        """As core writes one where classic events are off."""
        return altered(self.payment(), meta=self.smallest().record.meta)

    def bump_with(self, event: bytes) -> Draft:
        return self._draft(Operation(u32(11) + i64(0), u32(11) + ZERO, events=[event]))

    def paid(self, amount: int = 70) -> bytes:
        return self._builder.transfer_event(self._sender, self._other, amount)

    def leaked(self) -> bytes:
        """The event of lumens that a bug made in the sender's account."""
        topics = values.symbol("mint"), values.account(self._sender.key), values.string("native")
        return values.event(self._builder.token, topics, values.i128(9))

    def call(self, *, bumped: bool = False, successful: bool = True, **effects: Any) -> Draft:
        """A contract call whose result has the hash of EVENT, whatever `effects` put into its meta."""
        operation = invoke(CONTRACT, values.symbol("use"), [], events=[EVENT], successful=successful)
        return self._draft(replace(operation, **effects), bumped=bumped)

    def call_in_v3(self, event: bytes = EVENT) -> Draft:
        soroban = ONE + ZERO + array([event]) + values.VOID + ZERO
        return altered(self.call(), meta=u32(3) + ZERO * 2 + ONE + ZERO * 2 + soroban, refund_changes=ZERO)


def altered(draft: Draft, **fields: Any) -> Draft:
    return replace(draft, record=replace(draft.record, **fields))


def upgrade(kind: int, value: int) -> Upgrade:
    return Upgrade(u32(kind) + u32(value))
