"""The records of the stream, each with its way to and from the wire. xdr/records.x defines the bodies.

Parts that are Stellar's own types stay XDR. Bodies are checked for shape as they are parsed, except in a
`TxRun`, which is walked later and in one go, on whichever thread has time.
"""

import functools
import struct
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from itertools import chain
from typing import TYPE_CHECKING, ClassVar, Self

from msgspec import Struct

from headerlast.stream import limits
from headerlast.stream.errors import DataError
from headerlast.stream.text import brief_repr
from headerlast.stream.wire.header import Header
from headerlast.stream.wire.tx_set import Component, Phase, Positions, components_of, read_phases, write_phases
from headerlast.stream.xdr import pack
from headerlast.stream.xdr.pack import ONE, ZERO
from headerlast.stream.xdr.plan import NEWER_HEADERLAST, Plan
from headerlast.stream.xdr.walker import Spans, frame_run

if TYPE_CHECKING:
    from stellar_sdk import xdr as sdk

# A piece of a tx set with this many envelopes stays in the processor's cache until it is hashed.
_PIECE_ENVELOPES = 512
_HELD_TYPE = 0x484C0005
_TX = Plan(
    "TransactionResultMetaV2",
    *("tx", "result", "baseFee", "feeProcessing", "txApplyProcessing", "postTxApplyFeeProcessing"),
)


class _Record(Struct, frozen=True):
    TYPE: ClassVar[int]
    NAME: ClassVar[str]
    __repr__ = brief_repr

    def _body(self) -> bytes:
        raise NotImplementedError

    def encode(self) -> bytes:
        """The record as it stands on the wire."""
        return pack.u32(self.TYPE) + pack.opaque(self._body())


class Open(_Record, frozen=True):
    """A ledger begins. `version` is the protocol that its transactions apply under."""

    TYPE = 0
    NAME = "OPEN"
    _PLAN: ClassVar = Plan("LedgerOpenMeta")
    _FIELDS: ClassVar = struct.Struct(">4xI32sQII")

    sequence: int
    previous_hash: bytes
    close_time: int
    version: int
    tx_count: int

    @classmethod
    def parse(cls, body: bytes) -> Self:
        cls._PLAN.walk(body)
        return cls(*cls._FIELDS.unpack(body))

    def _body(self) -> bytes:
        return self._FIELDS.pack(self.sequence, self.previous_hash, self.close_time, self.version, self.tx_count)


class Tx(_Record, frozen=True):
    """One transaction, in its parts. `base_fee` is None where it pays its own bid."""

    TYPE = 1
    NAME = "TX"

    envelope: bytes
    result: bytes
    base_fee: int | None
    fee_changes: bytes
    meta: bytes
    refund_changes: bytes = ZERO

    def _body(self) -> bytes:
        fee = pack.optional_i64(self.base_fee)
        return b"".join((ZERO, self.envelope, self.result, fee, self.fee_changes, self.meta, self.refund_changes))


class TxRun(Struct, frozen=True):
    """`count` TX records in a row, as they stand on the wire in `buffer[start:end]`."""

    NAME: ClassVar[str] = "TX"

    buffer: bytes
    start: int
    end: int
    count: int

    __repr__ = brief_repr

    @classmethod
    def join(cls, frames: Sequence[bytes]) -> Self:
        """A run of encoded TX records."""
        buffer = b"".join(frames)
        return cls(buffer, 0, len(buffer), len(frames))

    @classmethod
    def pack(cls, frames: Iterable[bytes]) -> Iterator[Self]:
        """Encoded TX records in runs of about one chunk."""
        run, size = [], 0
        for frame in frames:
            run.append(frame)
            size += len(frame)
            if size >= limits.CHUNK_BYTES:
                yield cls.join(run)
                run, size = [], 0
        if run:
            yield cls.join(run)

    def bodies(self) -> Spans:
        return frame_run(self.buffer, self.start, self.end, Tx.TYPE, limits.MAX_RECORD_BYTES)[0]

    def __iter__(self) -> Iterator[Tx]:
        columns = (column.slices(self.buffer) for column in _TX.walk(self.buffer, self.bodies()))
        for envelope, result, fee, *changes in zip(*columns):
            yield Tx(envelope, result, pack.read_optional_i64(fee), *changes)

    def encode(self) -> bytes:
        return self.buffer[self.start : self.end]


class Upgrade(_Record, frozen=True):
    """An applied upgrade: a `LedgerUpgrade` and its `LedgerEntryChanges`."""

    TYPE = 2
    NAME = "UPGRADE"
    _PLAN: ClassVar = Plan("UpgradeEntryMetaV2", "upgrade", "changes")

    upgrade: bytes
    changes: bytes = ZERO

    @classmethod
    def parse(cls, body: bytes) -> Self:
        (upgrade,), (changes,) = cls._PLAN.parts(body)
        return cls(upgrade, changes)

    def _body(self) -> bytes:
        return ZERO + self.upgrade + self.changes

    @property
    def changes_version(self) -> bool:
        return self.upgrade.startswith(ONE)  # LEDGER_UPGRADE_VERSION

    def decode(self) -> "sdk.UpgradeEntryMeta":
        from stellar_sdk import xdr as sdk

        return sdk.UpgradeEntryMeta.from_xdr_bytes(self.upgrade + self.changes)


class Eviction(_Record, frozen=True):
    """The `LedgerKey`s that the ledger evicted."""

    TYPE = 3
    NAME = "EVICTION"
    _PLAN: ClassVar = Plan("EvictionMeta", "evictedKeys.*")

    keys: tuple[bytes, ...]

    @classmethod
    def parse(cls, body: bytes) -> Self:
        return cls(tuple(cls._PLAN.parts(body)[0]))

    def _body(self) -> bytes:
        return ZERO + pack.array(self.keys)

    def decode(self) -> "list[sdk.LedgerKey]":
        from stellar_sdk import xdr as sdk

        return [sdk.LedgerKey.from_xdr_bytes(key) for key in self.keys]


class Close(_Record, frozen=True):
    """The ledger has closed."""

    TYPE = 4
    NAME = "CLOSE"
    _PLAN: ClassVar = Plan("LedgerCompletionMeta")

    header: Header
    live_state_bytes: int = 0
    write_fee: int = 0

    @classmethod
    def parse(cls, body: bytes) -> Self:
        cls._PLAN.walk(body)
        return cls(Header.parse(body[4:-16]), *struct.unpack(">Qq", body[-16:]))

    def _body(self) -> bytes:
        return ZERO + self.header.xdr + struct.pack(">Qq", self.live_state_bytes, self.write_fee)


class TxSet(_Record, frozen=True, dict=True):
    """The tx set, with positions for envelopes: `phases`, or only `legacy` for a set from before protocol 20."""

    TYPE = 5
    NAME = "TX_SET"
    _PLAN: ClassVar = Plan("TxSetMeta")

    phases: tuple[Phase, ...] = ()
    legacy: Positions | None = None

    @classmethod
    def parse(cls, body: bytes) -> Self:
        cls._PLAN.walk(body)
        listed = 0

        def read_list(at: int, count: int) -> tuple[Positions, int]:
            nonlocal listed
            listed += count
            if listed > limits.MAX_LEDGER_TRANSACTIONS:
                raise DataError(f"it lists more than the limit of {limits.MAX_LEDGER_TRANSACTIONS:,} transactions")
            return struct.unpack_from(f">{count}I", body, at), at + 4 * count

        if body[4:8] == ZERO:
            return cls(legacy=read_list(12, pack.read_u32(body, 8))[0])
        return cls(read_phases(body, 8, read_list))

    def _body(self) -> bytes:
        return self._xdr

    @functools.cached_property
    def _xdr(self) -> bytes:
        """Kept, since each stage of a pipeline asks for the record's size."""

        def write_list(positions: Positions) -> list[bytes]:
            return [struct.pack(f">{len(positions)}I", *positions)]

        if self.legacy is not None:
            return ZERO + ZERO + pack.u32(len(self.legacy)) + write_list(self.legacy)[0]
        return ZERO + ONE + b"".join(write_phases(self.phases, write_list))

    def components(self) -> Iterable[Component]:
        """Every list of positions, with the base fee that applies to it."""
        return components_of(self.phases) if self.legacy is None else [Component(None, self.legacy)]

    def preimage(self, previous_hash: bytes, envelopes: Sequence[bytes]) -> Iterable[bytes]:
        """The pieces whose SHA-256 is `txSetHash`: the set's XDR, less the count in a legacy set."""

        def write_list(positions: Positions) -> Iterator[bytes]:
            for at in range(0, len(positions), _PIECE_ENVELOPES):
                yield b"".join(map(envelopes.__getitem__, positions[at : at + _PIECE_ENVELOPES]))

        if self.legacy is not None:
            return chain([previous_hash], write_list(self.legacy))
        return chain([ONE + previous_hash], write_phases(self.phases, write_list))


class Network(_Record, frozen=True):
    """Names the network whose ledgers follow."""

    TYPE = 0x484C0001
    NAME = "NETWORK"
    _PLAN: ClassVar = Plan("NetworkPassphrase")

    passphrase: str

    @classmethod
    def parse(cls, body: bytes) -> Self:
        cls._PLAN.walk(body)
        if len(body) > limits.MAX_MESSAGE_BYTES:
            raise DataError(f"its passphrase is over the limit of {limits.MAX_MESSAGE_BYTES} bytes")
        try:
            return cls(pack.read_opaque(body).decode())
        except UnicodeDecodeError:
            raise DataError("its passphrase is not UTF-8") from None

    def _body(self) -> bytes:
        return pack.opaque(self.passphrase.encode())


class Legacy(_Record, frozen=True):
    """What a `LedgerCloseMeta` holds and the other records don't. `scp_info` is the array's XDR."""

    TYPE = 0x484C0002
    NAME = "LEGACY"
    _PLAN: ClassVar = Plan("LegacyMeta")

    version: int
    has_write_fee: bool
    scp_info: bytes = ZERO

    @classmethod
    def parse(cls, body: bytes) -> Self:
        cls._PLAN.walk(body)
        version, has_write_fee = struct.unpack_from(">4xiI", body)
        if version not in (0, 1, 2):
            raise DataError(f"{version} is not a known LedgerCloseMeta version", hint=NEWER_HEADERLAST)
        return cls(version, bool(has_write_fee), body[12:])

    def _body(self) -> bytes:
        return struct.pack(">4xiI", self.version, self.has_write_fee) + self.scp_info


class Subscribe(_Record, frozen=True):
    """A subscriber asks a server for ledgers from `first_ledger`, or from OLDEST or NEXT."""

    TYPE = 0x484C0003
    NAME = "SUBSCRIBE"
    OLDEST: ClassVar[int] = 0
    NEXT: ClassVar[int] = 0xFFFFFFFF
    _PLAN: ClassVar = Plan("SubscribeFirstLedger")

    first_ledger: int

    @classmethod
    def parse(cls, body: bytes) -> Self:
        cls._PLAN.walk(body)
        return cls(pack.read_u32(body))

    def _body(self) -> bytes:
        return pack.u32(self.first_ledger)


class Reason(IntEnum):
    """Why a producer said GOODBYE."""

    FINISHED = 0
    NOT_HELD = 1
    TOO_SLOW = 2
    TOO_MANY = 3
    FAILED = 4


class Goodbye(_Record, frozen=True):
    """The stream ends, and a pending ledger with it. Another may follow, from its NETWORK on."""

    TYPE = 0x484C0004
    NAME = "GOODBYE"
    _PLAN: ClassVar = Plan("GoodbyeMeta")

    reason: int
    message: str = ""

    @classmethod
    def parse(cls, body: bytes) -> Self:
        cls._PLAN.walk(body)
        message = pack.read_opaque(body, 4)[: limits.MAX_MESSAGE_BYTES]
        return cls(int.from_bytes(body[:4], signed=True), message.decode(errors="replace"))

    def _body(self) -> bytes:
        return pack.i32(self.reason) + pack.opaque(self.message.encode(errors="replace"))


class Unknown(Struct, frozen=True):
    """A record of a type that this version doesn't know. Consumers skip it, and relays pass it on."""

    NAME: ClassVar[str] = "unknown"

    type: int
    body: bytes

    def encode(self) -> bytes:
        return pack.u32(self.type) + pack.opaque(self.body)


# What stands between a ledger's transactions and its CLOSE.
Trailer = TxSet | Upgrade | Eviction | Legacy
Record = Open | TxRun | Trailer | Close | Network | Subscribe | Goodbye | Unknown


def held_record(ledgers: range) -> Unknown:
    """HELD says which ledgers a server has. Only a subscriber has a use for it: to all others it is unknown."""
    return Unknown(_HELD_TYPE, struct.pack(">II", ledgers.start, ledgers[-1]))


def oldest_held(record: Record) -> int | None:
    """The first ledger that a HELD names, or None for any other record."""
    if isinstance(record, Unknown) and record.type == _HELD_TYPE and len(record.body) >= 8:
        return pack.read_u32(record.body)
    return None


def header_only(header: Header) -> list[Record]:
    """A ledger from below the reader's tip, by which it can tell a server that lags from one on another chain.

    Only the header of such a ledger is looked at. The GOODBYE allows it to come out of turn.
    """
    opened = Open(header.sequence, header.previous_hash, header.close_time, header.version, 0)
    return [Goodbye(Reason.FINISHED), opened, Close(header)]


def size_of(record: Record) -> int:
    """The record's size on the wire."""
    return record.end - record.start if isinstance(record, TxRun) else len(record.encode())


def in_chunks(records: Iterable[Record]) -> Iterator[list[Record]]:
    """Records in lists of about one chunk of transactions, each ending at a CLOSE at the latest.

    NETWORK leaves at once: it comes only once, and must not be lost with a first ledger that fails.
    """
    chunk: list[Record] = []
    size = 0
    for record in records:
        chunk.append(record)
        size += size_of(record) if isinstance(record, TxRun) else 0
        if isinstance(record, Close | Network) or size >= limits.CHUNK_BYTES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
