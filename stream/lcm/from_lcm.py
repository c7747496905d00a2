"""`LedgerCloseMeta` to records. The LCM is walked once, as its bytes arrive; nothing in it is decoded or copied.

OPEN can leave once the tx set is in, and each run of transactions once its outcomes are. So a fault late in an
LCM is found after its first records have left, and their ledger then never closes.
"""

import functools
from collections.abc import Iterator

from headerlast.stream import limits
from headerlast.stream.errors import DataError, UsageError
from headerlast.stream.lcm.pairing import Pairing
from headerlast.stream.lcm.sections import sections
from headerlast.stream.lcm.window import Arrival, Values, Window
from headerlast.stream.ledger.walked import WalkedRun
from headerlast.stream.networks import PASSPHRASES, name_of
from headerlast.stream.wire.header import Header, Tip
from headerlast.stream.wire.records import Close, Eviction, Legacy, Network, Open, Record, Upgrade
from headerlast.stream.xdr.pack import read_u32, u32
from headerlast.stream.xdr.plan import Plan

LCM = Plan("LedgerCloseMeta")
_VERSIONS = {u32(version): version for version in (0, 1, 2)}
# Empty ledgers give no clue to their network, and wait in memory for one that does.
_MAX_WAITING_LEDGERS = 10_000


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
