"""`LedgerCloseMeta` to records. The LCM is walked once and cut up; nothing in it is decoded."""

from collections.abc import Iterator
from itertools import islice

from headerlast.stream import limits
from headerlast.stream.errors import DataError, UsageError
from headerlast.stream.ledger.hashing import signed_paths, tx_hashes
from headerlast.stream.networks import PASSPHRASES, name_of
from headerlast.stream.wire.header import Header
from headerlast.stream.wire.records import (
    Close,
    Eviction,
    Legacy,
    Network,
    Open,
    Record,
    Tx,
    TxRun,
    TxSet,
    Upgrade,
)
from headerlast.stream.wire.tx_set import Positions, read_phases
from headerlast.stream.xdr.pack import ZERO, optional_i64, u32
from headerlast.stream.xdr.plan import Plan

_ANY, _NEW = "v0|v1|v2", "v1|v2"
_PHASE = f"{_NEW}.txSet.v1TxSet.phases.*"
_ENVELOPES = (
    "v0.txSet.txs.*",
    f"{_PHASE}.v0Components.*.txsMaybeDiscountedFee.txs.*",
    f"{_PHASE}.parallelTxsComponent.executionStages.*.*.*",
)
_COLUMNS = {
    "stated_hash": f"{_ANY}.ledgerHeader.hash",
    "header": f"{_ANY}.ledgerHeader.header",
    "previous_hash": f"v0.txSet.previousLedgerHash {_NEW}.txSet.v1TxSet.previousLedgerHash",
    "envelopes": " ".join(_ENVELOPES),
    "signed": " ".join(map(signed_paths, _ENVELOPES)),
    "hashes": f"{_ANY}.txProcessing.*.result.transactionHash",
    "results": f"{_ANY}.txProcessing.*.result.result",
    "processing": f"{_ANY}.txProcessing.*",
    "upgrades": f"{_ANY}.upgradesProcessing.*.upgrade",
    "upgrade_changes": f"{_ANY}.upgradesProcessing.*.changes",
    "scp_info": f"{_ANY}.scpInfo",
    "live_state_bytes": f"{_NEW}.totalByteSizeOfLiveSorobanState",
    "evicted": f"{_NEW}.evictedKeys.*",
    "write_fee": f"{_NEW}.ext.v1.sorobanFeeWrite1KB",
    "unused": "v1.unused.*",
}
LCM = Plan("LedgerCloseMeta", *_COLUMNS.values())
# Empty ledgers give no clue to their network, and wait in memory for one that does.
_MAX_WAITING_LEDGERS = 10_000


class Lcm:
    """A well-formed `LedgerCloseMeta` that agrees with its own header."""

    def __init__(self, xdr: bytes) -> None:
        self._xdr = xdr
        self._spans = dict(zip(_COLUMNS, LCM.walk(xdr)))
        self.header = Header.parse(self._parts("header")[0])
        self.tx_count = len(self._spans["hashes"])
        if self._parts("stated_hash") != [self.header.hash]:
            raise self._refused("its stated ledger hash is not the hash of its header")
        if self._parts("previous_hash") != [self.header.previous_hash]:
            raise self._refused("its tx set's previous hash is not its header's")
        if self._spans["unused"]:
            raise self._refused("its `unused` list is not empty")
        if len(self._spans["envelopes"]) != self.tx_count:
            raise self._refused(f"it has {len(self._spans['envelopes'])} envelopes for {self.tx_count} results")
        if self.tx_count > limits.MAX_LEDGER_TRANSACTIONS:
            raise self._refused(f"it has more than the limit of {limits.MAX_LEDGER_TRANSACTIONS:,} transactions")

    def _parts(self, column: str) -> list[bytes]:
        return self._spans[column].slices(self._xdr)

    def _refused(self, cause: str, hint: str | None = None) -> DataError:
        sequence = self.header.sequence
        return DataError(f"ledger {sequence} can't be converted: {cause}", ledger=sequence, hint=hint)

    def known_network(self) -> str | None:
        """The well-known network under which its first envelope has one of its results' hashes."""
        envelope, signed, hashes = (
            self._parts("envelopes")[:1],
            self._parts("signed")[:1],
            self._parts("hashes"),
        )
        return next((n for n in PASSPHRASES.values() if set(tx_hashes(n, envelope, signed)) & set(hashes)), None)

    def records(self, network: str, previous: Header | None) -> Iterator[Record]:
        """Its records. `previous` gives the protocol of a ledger that upgrades it."""
        header, version = self.header, self._xdr[3]
        envelopes = self._parts("envelopes")
        positions = self._pair(network, envelopes)
        tx_set = self._tx_set(positions)
        upgrades = list(map(Upgrade, self._parts("upgrades"), self._parts("upgrade_changes")))
        protocol = header.version
        if any(upgrade.changes_version for upgrade in upgrades):
            protocol = previous.version if previous and previous.hash == header.previous_hash else 0
        yield Open(header.sequence, header.previous_hash, header.close_time, protocol, self.tx_count)
        yield from TxRun.pack(self._frames(tx_set, dict(zip(positions, envelopes)), b"" if version == 2 else ZERO))
        yield tx_set
        yield from upgrades
        if evicted := self._parts("evicted"):
            yield Eviction(tuple(evicted))
        write_fee = b"".join(self._parts("write_fee"))
        yield Legacy(version, bool(write_fee), self._parts("scp_info")[0])
        live_state_bytes = int.from_bytes(b"".join(self._parts("live_state_bytes")))
        yield Close(header, live_state_bytes, int.from_bytes(write_fee, signed=True))

    def _pair(self, network: str, envelopes: list[bytes]) -> list[int]:
        """The position in apply order of each envelope of the tx set."""
        applied = {tx_hash: position for position, tx_hash in enumerate(self._parts("hashes"))}
        try:
            return [applied.pop(tx_hash) for tx_hash in tx_hashes(network, envelopes, self._parts("signed"))]
        except KeyError:
            actual = self.known_network()
            if actual not in (None, network):
                raise self._refused(
                    f"it is from {name_of(str(actual))}, not {name_of(network)}", _WRONG_NETWORK
                ) from None
            hint = f"It was read as {name_of(network)}. If it comes from another network, pass --network."
            raise self._refused("its envelopes and results don't pair one to one by hash", hint) from None

    def _tx_set(self, positions: list[int]) -> TxSet:
        if self._xdr[3] == 0:
            return TxSet(legacy=tuple(positions))
        remaining = zip(positions, self._spans["envelopes"].ends())

        def read_list(at: int, count: int) -> tuple[Positions, int]:
            taken = list(islice(remaining, count))
            return tuple(position for position, _ in taken), taken[-1][1] if taken else at

        return TxSet(read_phases(self._xdr, self._spans["previous_hash"].ends()[0], read_list))

    def _frames(self, tx_set: TxSet, envelopes: dict[int, bytes], no_refund: bytes) -> Iterator[bytes]:
        fees: dict[int, bytes] = {}
        for component in tx_set.components():
            fees |= dict.fromkeys(component.positions, optional_i64(component.base_fee))
        view, results, kind = memoryview(self._xdr), self._spans["results"], u32(Tx.TYPE)
        for position, (start, middle, end) in enumerate(
            zip(results.starts(), results.ends(), self._spans["processing"].ends())
        ):
            envelope, fee = envelopes[position], fees[position]
            size = 4 + len(envelope) + len(fee) + end - start + len(no_refund)
            if size > limits.MAX_RECORD_BYTES:
                raise self._refused(f"transaction {position} is over the limit of 64 MiB for a record")
            yield b"".join((kind, u32(size), ZERO, envelope, view[start:middle], fee, view[middle:end], no_refund))


_WRONG_NETWORK = "Check --network, and give each network a store of its own."


class LcmConverter:
    """Turns a series of LCMs into a record stream, and works out their network if it is not given."""

    def __init__(self, network: str | None = None, previous: Header | None = None) -> None:
        self.network = network
        self.waiting: list[Lcm] = []
        self._previous = previous
        self._announced = False

    def feed(self, lcm: Lcm) -> Iterator[Record]:
        self.waiting.append(lcm)
        if self.network is None and lcm.tx_count:
            self.network = lcm.known_network()
            if self.network is None:
                raise lcm._refused(f"it is from none of {', '.join(PASSPHRASES)}", "Pass its passphrase as --network.")
        if self.network is None:
            if len(self.waiting) > _MAX_WAITING_LEDGERS:
                self.finish()
            return
        yield from self.release(self.network)

    def release(self, network: str) -> Iterator[Record]:
        """The records of the ledgers that were waiting to learn their network."""
        self.network = network
        if not self._announced:
            self._announced = True
            yield Network(self.network)
        while self.waiting:
            lcm = self.waiting.pop(0)
            yield from lcm.records(self.network, self._previous)
            self._previous = lcm.header

    def finish(self) -> None:
        if self.waiting:
            raise UsageError("the ledgers hold no transaction to tell their network by", hint="Pass --network.")
