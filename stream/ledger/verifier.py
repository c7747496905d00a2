"""Checks that a ledger's records agree with its header. No I/O happens here.

Hashing is done as the records arrive, so that CLOSE leaves only comparisons. The records must already have
passed `Order`.
"""

import functools
from collections.abc import Callable
from hashlib import sha256
from itertools import chain

from msgspec import Struct

from headerlast.stream.errors import DataError
from headerlast.stream.ledger.chain import check_chain
from headerlast.stream.ledger.columns import Columns, WholeTxSet, hash_of
from headerlast.stream.networks import name_of
from headerlast.stream.wire.header import Header, Tip
from headerlast.stream.wire.records import Legacy, Open, Trailer, TxSet, Upgrade
from headerlast.stream.xdr.pack import optional_i64, u32

# Up to this protocol, core rewrites the events in V4 meta after it has hashed them.
_LAST_PROTOCOL_WITH_REWRITTEN_EVENTS = 23
# In place of the last protocol that excuses a classic operation's events: a ledger with no classic events does.
_EVENTLESS = -1
Begin = Callable[[Callable[[], bytes]], Callable[[], bytes]]


class ClassicCheck(Struct, frozen=True):
    """How the events of classic operations compare with what those moved, and how many transfers are proven.

    `faults` has the position of the first transaction with each kind of fault, as `Builder.faults` explains.
    """

    faults: dict[int, int]
    has_events: bool
    proven_transfers: int
    unproven_transfers: int


def at_once(work: Callable[[], bytes]) -> Callable[[], bytes]:
    result = work()
    return lambda: result


def _rebuilt_hash(tx_set: TxSet, previous_hash: bytes, runs: list[Callable[[], list[bytes]]]) -> bytes:
    envelopes = list(chain.from_iterable(run() for run in runs))
    runs.clear()  # so that the envelopes are freed here too, and not at the close
    return hash_of(tx_set.preimage(previous_hash, envelopes))


class Verifier:
    """The checks on one ledger. With `hashes` off, only the header and the chain are checked.

    `begin` may start a rebuilt tx set's hash on another thread. It gives a call that waits for the result.
    """

    def __init__(
        self, ledger: Open, previous: Tip | None, network: str, *, hashes: bool = True, begin: Begin = at_once
    ) -> None:
        check_chain(previous, ledger.sequence, ledger.previous_hash)
        self._open = ledger
        self._previous = previous
        self._network = network
        self._hashes = hashes
        self._begin = begin
        self._results = sha256(u32(ledger.tx_count))
        self._envelopes: list[Callable[[], list[bytes]]] = []  # of each run
        self._whole_sets: set[WholeTxSet | None] = set()  # that the runs came from
        self._base_fees: list[bytes] = []
        self._unproven: list[int] = []
        self._unproven_before_v4: list[int] = []
        self._classic_faults: dict[int, tuple[int, bytes]] = {}  # each kind's first position and hash
        self._has_classic_events = False
        self.proven_transfers = self.unproven_transfers = 0
        self._tx_set: TxSet | None = None
        self._tx_set_hash: Callable[[], bytes] = bytes
        self._upgrades: list[Upgrade] = []
        self._legacy: Legacy | None = None

    def add(self, columns: Columns, classic: ClassicCheck | None) -> None:
        """Without `classic`, the run's classic events are neither checked nor counted."""
        if not self._hashes:
            return
        self._results.update(columns.result_pairs)
        # Envelopes in TX records are copied out now, so that the rest of the records can be freed.
        envelopes = functools.partial(columns.envelopes.slices, columns.envelope_data)
        self._envelopes.append(envelopes if columns.tx_set else envelopes().copy)
        self._whole_sets.add(columns.tx_set)
        self._base_fees += columns.base_fees
        if classic:
            self._has_classic_events |= classic.has_events
            self.proven_transfers += classic.proven_transfers
            self.unproven_transfers += classic.unproven_transfers
            for excuse, position in classic.faults.items():
                self._classic_faults.setdefault(excuse, (position, columns.hash(position - columns.first)))
        if columns.unproven:
            v4 = {row for row, version in enumerate(columns.metas.words(columns.data)) if version == 4}
            self._unproven += (columns.first + row for row in columns.unproven)
            self._unproven_before_v4 += (columns.first + row for row in columns.unproven if row not in v4)

    def note(self, record: Trailer) -> None:
        if isinstance(record, Upgrade):
            self._upgrades.append(record)
        elif isinstance(record, Legacy):
            self._legacy = record
        elif isinstance(record, TxSet) and self._hashes:
            self._tx_set = record
            whole, *others = self._whole_sets or [None]
            # Where the runs and this record were all cut from one LCM's set, rebuilding it would give that again.
            intact = whole is not None and not others and whole.record is record
            self._tx_set_hash = at_once(whole.hash) if whole and intact else self._rebuild(record)
            self._envelopes, self._base_fees, self._whole_sets = [], [], set()

    def _rebuild(self, tx_set: TxSet) -> Callable[[], bytes]:
        """The hash of the set that the record and the transactions make."""
        components, count = list(tx_set.components()), self._open.tx_count
        listed = list(chain.from_iterable(component.positions for component in components))
        if len(listed) != count or not set(listed).issuperset(range(count)):
            raise self._failed("tx set", "its positions don't name each TX record once")
        for component in components:
            fee = optional_i64(component.base_fee)
            if not {fee}.issuperset(map(self._base_fees.__getitem__, component.positions)):
                wrong = next(position for position in component.positions if self._base_fees[position] != fee)
                raise self._failed("tx set", f"the base fee of transaction {wrong} is not its component's")
        return self._begin(functools.partial(_rebuilt_hash, tx_set, self._open.previous_hash, self._envelopes))

    def close(self, header: Header) -> None:
        protocol = self._check_header(header)
        if self._hashes:
            self._check_hashes(header)
            tolerated = protocol <= _LAST_PROTOCOL_WITH_REWRITTEN_EVENTS
            if wrong := self._unproven_before_v4 if tolerated else self._unproven:
                raise self._failed(
                    "events", f"the events of transaction {min(wrong)} don't match the hash in its result"
                )
            self._check_classic_events(protocol)

    @property
    def unproven_transactions(self) -> int:
        """How many have events that core rewrote after hashing them."""
        return len(self._unproven)

    @property
    def tx_set_checked(self) -> bool:
        return self._tx_set is not None

    def _check_header(self, header: Header) -> int:
        """Return the protocol that the transactions applied under."""
        upgrades_version = any(upgrade.changes_version for upgrade in self._upgrades)
        for field, same in (
            ("ledgerSeq", header.sequence == self._open.sequence),
            ("previousLedgerHash", header.previous_hash == self._open.previous_hash),
            ("closeTime", header.close_time == self._open.close_time),
            ("ledgerVersion", header.version == self._open.version or upgrades_version),
        ):
            if not same:
                raise self._failed("header", f"{field} differs from OPEN's")
        proposed = iter(header.upgrades)
        if not all(applied.upgrade in proposed for applied in self._upgrades):
            raise self._failed("header", "it applies an upgrade that scpValue.upgrades does not hold")
        if self._legacy and self._tx_set and (self._legacy.version == 0) != (self._tx_set.legacy is not None):
            raise self._failed("header", "LEGACY's version does not fit the kind of tx set")
        if not upgrades_version:
            return header.version
        return self._previous.version if self._previous else header.version - 1

    def _check_hashes(self, header: Header) -> None:
        if self._results.digest() != header.result_hash:
            hint = (
                f"The stream was read as {name_of(self._network)}. If it comes from another network, pass `network=`."
            )
            raise self._failed("results", "txSetResultHash differs", hint)
        if header.empty_tx_set:
            if any(header.tx_set_hash) or self._open.tx_count:
                raise self._failed("empty set", "its header calls for no transactions and a txSetHash of zeros")
        elif self._tx_set and self._tx_set_hash() != header.tx_set_hash:
            raise self._failed("tx set", "txSetHash differs")

    def _check_classic_events(self, protocol: int) -> None:
        for excuse, (position, tx_hash) in sorted(self._classic_faults.items(), key=lambda fault: fault[1]):
            if self._has_classic_events if excuse == _EVENTLESS else not 0 < protocol <= excuse:
                raise self._failed(
                    "classic events",
                    f"the events of transaction {position} ({tx_hash.hex()}) are not what its operations moved",
                    "No hash covers these events, so the source has changed them. Read this ledger from another.",
                )

    def _failed(self, check: str, cause: str, hint: str | None = None) -> DataError:
        sequence = self._open.sequence
        return DataError(f"ledger {sequence} fails the {check} check: {cause}", ledger=sequence, hint=hint)
