"""`LedgerCloseMeta` to records. The LCM is walked once, as its bytes arrive; nothing in it is decoded or copied.

It is read in four sections: its head, its tx set, each transaction's outcome, and its tail. Each has a plan of its own,
cut from the definition of that version of `LedgerCloseMeta`.

OPEN can leave once the tx set is in, and each run of transactions once its outcomes are. So a fault late in an
LCM is found after its first records have left, and their ledger then never closes.
"""

import functools
from collections.abc import Iterator

from msgspec import Struct

from headerlast.stream import limits
from headerlast.stream.errors import DataError, UsageError
from headerlast.stream.lcm.window import Arrival, Values, Window
from headerlast.stream.ledger.columns import (
    RECORD,
    Walked,
    WalkedRun,
    WholeTxSet,
    envelope_paths,
    network_id,
    outcome_paths,
)
from headerlast.stream.ledger.hashing import Unclaimed, tx_hashes
from headerlast.stream.networks import PASSPHRASES, name_of
from headerlast.stream.wire.header import Header, Tip
from headerlast.stream.wire.records import Close, Eviction, Legacy, Network, Open, Record, TxSet, Upgrade
from headerlast.stream.wire.tx_set import Positions, read_phases
from headerlast.stream.xdr.pack import optional_i64, read_u32, u32
from headerlast.stream.xdr.plan import Plan
from headerlast.stream.xdr.schema import Array, Fields, Fixed, Type, definitions
from headerlast.stream.xdr.walker import Spans, interleave

_PHASE = "txSet.v1TxSet.phases.*"
_ENVELOPES = (
    f"{_PHASE}.v0Components.*.txsMaybeDiscountedFee.txs.*",
    f"{_PHASE}.parallelTxsComponent.executionStages.*.*.*",
)
LCM = Plan("LedgerCloseMeta")
_VERSIONS = {u32(version): version for version in (0, 1, 2)}
# Empty ledgers give no clue to their network, and wait in memory for one that does.
_MAX_WAITING_LEDGERS = 10_000


class Section:
    def __init__(self, kind: Type, paths: dict[str, str]) -> None:
        self.plan = Plan("LedgerCloseMeta", *paths.values(), part=kind)
        self.names = tuple(paths)

    def spans(self, values: Values) -> dict[str, Spans]:
        return dict(zip(self.names, values.columns))

    def parts(self, values: Values) -> dict[str, list[bytes]]:
        return {name: spans.slices(values.data) for name, spans in zip(self.names, values.columns)}


class Sections(Struct, frozen=True):
    """The head starts with the version, and the tx set's section ends with the number of outcomes."""

    head: Section
    tx_set: Section
    outcome: Section
    tail: Section


@functools.cache
def sections(version: int) -> Sections:
    whole = definitions()[f"LedgerCloseMetaV{version}"]
    assert isinstance(whole, Fields)
    at = [name for name, _ in whole.fields].index("txSet")
    (_, outcomes), word = whole.fields[at + 1], ("", Fixed(4))
    assert isinstance(outcomes, Array)
    head = {"stated_hash": "ledgerHeader.hash", "header": "ledgerHeader.header"}
    tx_set = envelope_paths("txSet.txs.*") | {"previous_hash": "txSet.previousLedgerHash"}
    outcome = outcome_paths("result.result") | {"hashes": "result.transactionHash"}
    tail = {
        "upgrades": "upgradesProcessing.*.upgrade",
        "upgrade_changes": "upgradesProcessing.*.changes",
        "scp_info": "scpInfo",
    }
    if version >= 1:
        head["write_fee"] = "ext.v1.sorobanFeeWrite1KB"
        tx_set = envelope_paths(*_ENVELOPES) | {"previous_hash": "txSet.v1TxSet.previousLedgerHash"}
        tail |= {"live_state_bytes": "totalByteSizeOfLiveSorobanState", "evicted": "evictedKeys.*"}
    if version == 1:
        tail["unused"] = "unused.*"
    if version < 2:
        # There are no refunds. A result ends in a zero word, which is also the XDR of an empty list of changes.
        outcome["refunds"] = "result.result.ext"
    return Sections(
        Section(Fields((word, *whole.fields[:at])), head),
        Section(Fields((whole.fields[at], word)), tx_set),
        Section(outcomes.item, outcome),
        Section(Fields(whole.fields[at + 2 :]), tail),
    )


def build_plans() -> None:
    """Build the large tables that a first ledger of today's protocol would otherwise wait for, in either form."""
    latest = sections(2)
    for plan in (RECORD, latest.tx_set.plan, latest.outcome.plan, latest.tail.plan):
        _ = plan.machine


class Pairing:
    """Pairs the envelopes of a tx set, which is the section `values` with these `spans`, with their outcomes.

    The set is not in apply order and holds no hashes. So each envelope is hashed, once, and each outcome then claims
    the envelope that has the hash which it states.
    """

    def __init__(self, values: Values, spans: dict[str, Spans], network: str, *, legacy: bool) -> None:
        self._data, self._spans, self.network, self._legacy = values.data, spans, network, legacy
        self.unclaimed = Unclaimed(tx_hashes(network_id(network), values.data, spans["signed"]))
        _, _, self._lists_start = spans["previous_hash"][0]
        self._base_fees: list[bytes] = []
        for component in self._layout(tuple(range(len(spans["envelopes"])))).components():
            self._base_fees += [optional_i64(component.base_fee)] * len(component.positions)
        view, end = memoryview(values.data), values.end - 4
        if legacy:  # which is hashed without its count
            self._whole = WholeTxSet([view[values.start : self._lists_start], view[self._lists_start + 4 : end]])
        else:
            self._whole = WholeTxSet([view[values.start : end]])

    def claim(self, data: bytes, outcomes: dict[str, Spans]) -> Walked:
        """The next outcomes with their envelopes. Raises KeyError if one has none."""
        hashes = interleave(len(outcomes["hashes"]), (data, outcomes["hashes"]))
        indexes = self.unclaimed.claim(hashes)
        spans = self._spans | outcomes | {"envelopes": self._spans["envelopes"].pick(indexes, renumber=True)}
        base_fees = list(map(self._base_fees.__getitem__, indexes))
        return Walked(self.network, data, self._data, spans, len(indexes), hashes, base_fees, self._whole)

    def finish(self) -> TxSet:
        """The TX_SET record, once every envelope is claimed."""
        self._whole.record = self._layout(self.unclaimed.order())
        return self._whole.record

    def _layout(self, positions: Positions) -> TxSet:
        """The set with these in place of its envelopes."""
        if self._legacy:
            return TxSet(legacy=positions)
        taken = 0

        def read_list(at: int, size: int) -> tuple[Positions, int]:
            nonlocal taken
            taken += size
            _, _, end = self._spans["envelopes"][taken - 1] if size else (0, 0, at)
            return positions[taken - size : taken], end

        return TxSet(read_phases(self._data, self._lists_start, read_list))


class Lcm:
    """A `LedgerCloseMeta`, which must be well-formed and agree with its own header.

    Given as bytes, all of it is checked at once. Given as an `Arrival`, only its header is read at once and the
    rest when it is needed, so whoever wants what follows it in the input must call `read_to_end` first.
    """

    def __init__(self, xdr: bytes | Arrival, offset: int = 0) -> None:
        self._input = xdr if isinstance(xdr, Arrival) else Arrival(Window(data=xdr, offset=offset), len(xdr))
        if (word := self._input.word()) not in _VERSIONS:
            self._input.value(LCM)  # which fails, and says why
        self._version = _VERSIONS[word]
        self._sections = sections(self._version)
        self._head = self._sections.head.parts(self._input.value(self._sections.head.plan))
        self.header = Header.parse(self._head["header"][0])
        if self._head["stated_hash"] != [self.header.hash]:
            raise self.refused("its stated ledger hash is not the hash of its header")
        self._tx_set: Values | None = None
        self._found: Pairing | None = None  # which told its network, and saves hashing the envelopes again
        self._unread = 0  # outcomes
        self._read_ahead: list[Values] = []
        self._tail: dict[str, list[bytes]] = {}
        if not isinstance(xdr, Arrival):
            self.read_to_end()

    def refused(self, cause: str, hint: str | None = None) -> DataError:
        sequence = self.header.sequence
        return DataError(f"ledger {sequence} can't be converted: {cause}", ledger=sequence, hint=hint)

    @property
    def tx_count(self) -> int:
        values = self._read_tx_set()
        return read_u32(values.data, values.end - 4)

    def _read_tx_set(self) -> Values:
        if self._tx_set is None:
            self._input.gather()
            self._tx_set = self._input.value(self._sections.tx_set.plan)
            spans, self._unread = self._sections.tx_set.spans(self._tx_set), self.tx_count
            if spans["previous_hash"].slices(self._tx_set.data) != [self.header.previous_hash]:
                raise self.refused("its tx set's previous hash is not its header's")
            if len(spans["envelopes"]) != self._unread:
                raise self.refused(f"it has {len(spans['envelopes'])} envelopes for {self._unread} results")
            if self._unread > limits.MAX_LEDGER_TRANSACTIONS:
                raise self.refused(f"it has more than the limit of {limits.MAX_LEDGER_TRANSACTIONS:,} transactions")
        return self._tx_set

    def _read_outcomes(self) -> Values:
        values = self._input.values(self._sections.outcome.plan, self._unread)
        self._unread -= values.count
        return values

    def _outcomes(self) -> Iterator[Values]:
        """Those that were read ahead, and then the rest, which are not kept."""
        taken = 0
        while taken < len(self._read_ahead) or self._unread:
            if taken < len(self._read_ahead):
                yield self._read_ahead[taken]
                taken += 1
            else:
                yield self._read_outcomes()

    def read_to_end(self) -> None:
        """Take the rest of it from the input, and hold what `records` has not given yet."""
        if self._tail:
            return
        self._read_tx_set()
        while self._unread:
            self._read_ahead.append(self._read_outcomes())
        self._input.gather()  # which also reaches the checksum of a compressed file that ends here
        tail = self._sections.tail.parts(self._input.value(self._sections.tail.plan))
        self._input.finish()
        if tail.get("unused"):
            raise self.refused("its `unused` list is not empty")
        self._tail = tail

    def known_network(self) -> str | None:
        """The well-known network under which one of its envelopes has its first result's hash."""
        self._read_tx_set()
        if self._unread and not self._read_ahead:
            self._read_ahead.append(self._read_outcomes())
        return self._network_of(self._read_ahead[0]) if self._read_ahead else None

    def _network_of(self, outcomes: Values) -> str | None:
        stated = self._sections.outcome.spans(outcomes)["hashes"].slice(outcomes.data, 0)
        self._found = next((one for one in map(self._pairing, PASSPHRASES.values()) if stated in one.unclaimed), None)
        return self._found.network if self._found else None

    def _pairing(self, network: str) -> Pairing:
        found, self._found = self._found, None
        if found and found.network == network:
            return found
        tx_set = self._read_tx_set()
        return Pairing(tx_set, self._sections.tx_set.spans(tx_set), network, legacy=self._version == 0)

    def records(self, network: str, previous: Tip | None) -> Iterator[Record]:
        """Its records. `previous` gives the protocol of a ledger that upgrades it."""
        header, pairing = self.header, self._pairing(network)
        runs = map(functools.partial(self._run, pairing, network), self._outcomes())
        first = next(runs, None)  # before OPEN, so that nothing leaves of a ledger from another network
        yield Open(header.sequence, header.previous_hash, header.close_time, self._protocol(previous), self.tx_count)
        if first:
            yield first
        del first
        yield from runs
        self.read_to_end()
        yield pairing.finish()
        yield from self._upgrades()
        if evicted := self._tail.get("evicted"):
            yield Eviction(tuple(evicted))
        write_fee = b"".join(self._head.get("write_fee", ()))
        yield Legacy(self._version, bool(write_fee), self._tail["scp_info"][0])
        live_state_bytes = int.from_bytes(b"".join(self._tail.get("live_state_bytes", ())))
        yield Close(header, live_state_bytes, int.from_bytes(write_fee, signed=True))

    def _upgrades(self) -> list[Upgrade]:
        self.read_to_end()
        return list(map(Upgrade, self._tail["upgrades"], self._tail["upgrade_changes"]))

    def _protocol(self, previous: Tip | None) -> int:
        """Only the tail tells whether a proposed upgrade was applied, so OPEN waits for it in such a ledger."""
        proposed = any(Upgrade(upgrade).changes_version for upgrade in self.header.upgrades)
        if not (proposed and any(upgrade.changes_version for upgrade in self._upgrades())):
            return self.header.version
        return previous.version if previous and previous.hash == self.header.previous_hash else 0

    def _run(self, pairing: Pairing, network: str, outcomes: Values) -> WalkedRun:
        try:
            run = WalkedRun.of(pairing.claim(outcomes.data, self._sections.outcome.spans(outcomes)))
        except KeyError:
            actual = self._network_of(outcomes)
            if actual not in (None, network):
                raise self.refused(
                    f"it is from {name_of(str(actual))}, not {name_of(network)}", "Check `network=`."
                ) from None
            hint = f"It was read as {name_of(network)}. If it comes from another network, pass `network=`."
            raise self.refused("its envelopes and results don't pair one to one by hash", hint) from None
        if run.end > limits.MAX_RECORD_BYTES and len(run.bodies()) < run.count:
            raise self.refused("one of its transactions is over the limit of 64 MiB for a record")
        return run


class LcmConverter:
    """Turns a series of LCMs into a record stream, and works out their network if it is not given."""

    def __init__(self, network: str | None = None, previous: Tip | None = None) -> None:
        self.network = network
        self.waiting: list[Lcm] = []
        self._previous = previous
        self._announced = False

    def feed(self, lcm: Lcm) -> Iterator[Record]:
        """The records that can now leave. An LCM that fails is forgotten, so others can be fed after it."""
        if self.network is None and lcm.tx_count:
            self.network = lcm.known_network()
            if self.network is None:
                raise lcm.refused(f"it is from none of {', '.join(PASSPHRASES)}", "Pass its passphrase as `network=`.")
        if self.network is None:
            lcm.read_to_end()
        self.waiting.append(lcm)
        if self.network is not None:
            yield from self.release(self.network)
        elif len(self.waiting) > _MAX_WAITING_LEDGERS:
            self.finish()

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
            raise UsageError("the ledgers hold no transaction to tell their network by", hint="Pass `network=`.")
