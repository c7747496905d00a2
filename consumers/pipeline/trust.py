"""The gates that hold an untrusted source to something that the user believes: a hash, or validators.

Either one vouches for a header, and through the chain for all before it. A header covers its ledger's transactions
only if the tx set was hashed, so both refuse a ledger that comes without TX_SET.
"""

import logging
import os
import re
from collections import Counter, deque
from collections.abc import Callable

from msgspec.structs import replace

from headerlast.consumers.pipeline.engine import Extract, Gate
from headerlast.consumers.pipeline.resuming import Resumption
from headerlast.consumers.pipeline.threads import Threads
from headerlast.consumers.sink import Buffered
from headerlast.consumers.summary import Summary
from headerlast.stream import limits
from headerlast.stream.errors import DataError, RefusedError, UsageError
from headerlast.stream.ledger.chain import check_chain, check_network
from headerlast.stream.ledger.selection import EMPTY_RANGE, Repeat, select
from headerlast.stream.ledger.validators import Validators, signer_of, untrusted
from headerlast.stream.networks import PASSPHRASES, name_of
from headerlast.stream.source import Request, Source
from headerlast.stream.tables.ledger import Ledger
from headerlast.stream.wire.header import Tip
from headerlast.stream.wire.records import Close, Record

_log = logging.getLogger("headerlast")
_HASH_BYTES = 32
_SIGNERS_NAMED = 10
Trusted = str | os.PathLike[str]


class Trust(Gate):
    # How many of a lake's last ledgers a cluster must leave to this process.
    tail = 0

    async def start(self, source: Source, resumption: Resumption, threads: Threads) -> Request | None:
        """What to ask of the source, or None if the run has nothing to do."""
        raise NotImplementedError

    def finish(self, last: Tip | None) -> None:
        """The run has come to its end, and `last` was the last ledger to pass its checks."""


def names_hash(trusted: Trusted | None) -> bool:
    return isinstance(trusted, str) and bool(re.match(r"\s*[0-9]+:", trusted))


def list_of(trusted: Trusted | None) -> Trusted | None:
    """The file that lists the validators, if this names one."""
    return None if trusted == "validators" or names_hash(trusted) else trusted


def parse_trust(trusted: Trusted, signers: int | None, request: Request, summary: Summary) -> Callable[[], Trust]:
    """What makes the gate for each run."""
    if names_hash(trusted):
        match = re.fullmatch(r"([0-9]{1,10}):([0-9a-fA-F]{64})", str(trusted).strip())
        if not match:
            raise UsageError(f"{trusted!r} is not LEDGER:HASH", hint="Give a ledger number and 64 hex digits.")
        if request.end not in (None, int(match[1])) or signers is not None:
            raise UsageError("`trust=` with a hash ends the run at that ledger: drop `end=` and `signers=`")
        return lambda: _TrustedHash(int(match[1]), bytes.fromhex(match[2]))
    if signers is not None and not (isinstance(signers, int) and signers >= 1):
        raise UsageError("`signers=` must be a number from 1 up")
    listed = None if (file := list_of(trusted)) is None else Validators.load(file)
    return lambda: _TrustedValidators(listed, signers or 1, summary)


def require_vouched(summary: Summary) -> None:
    """For a run that had nothing to resume from, and whose empty result would be taken for an empty source."""
    if summary.unvouched and not summary.ledgers:
        raise DataError("no ledger of the source is vouched for")


def _require_tx_set(ledger: Ledger) -> None:
    if not (ledger.tx_set_checked or ledger.header.empty_tx_set):
        raise untrusted(ledger.sequence, "it has no TX_SET record, so nothing covers its signatures and base fees")


class _TrustedHash(Trust):
    """The run ends at the trusted ledger. Before a sink gets any, the headers are followed to it."""

    def __init__(self, sequence: int, trusted: bytes) -> None:
        self._sequence, self._hash = sequence, trusted
        self._first = sequence
        self._vouched: bytearray | None = None  # the hash of each ledger from the first

    async def start(self, source: Source, resumption: Resumption, threads: Threads) -> Request | None:
        request = replace(resumption.request, end=self._sequence)
        if request.after and request.after.sequence >= self._sequence:
            self._check_known(await threads.call(lambda: resumption.known_hashes(self._sequence)))
            return None
        if not resumption.sinks:
            return request
        if not source.repeatable:
            raise UsageError(
                "`trust=` with a hash reads the source twice, and a pipe, socket or followed file can't be read again",
                hint='Use `trust="validators"`, or save it first: headerlast convert SOURCE -o FILE',
            )
        last, hashes = request.after, bytearray()

        async def follow(records: list[Record | Repeat]) -> None:
            nonlocal last
            for record in records:
                if isinstance(record, Close):
                    check_chain(last, record.header.sequence, record.header.previous_hash)
                    last = record.header
                    hashes.extend(last.hash)

        await select(source, request, follow, resumes=True)
        self.finish(last)
        self._first, self._vouched = self._sequence + 1 - len(hashes) // _HASH_BYTES, hashes
        return replace(request, start=self._first)

    def admit(self, ledger: Ledger, buffered: Buffered[Extract]) -> list[Buffered[Extract]]:
        _require_tx_set(ledger)
        at = (ledger.sequence - self._first) * _HASH_BYTES
        if self._vouched is not None and (at < 0 or self._vouched[at : at + _HASH_BYTES] != ledger.hash):
            raise untrusted(ledger.sequence, "the source changed it between the two passes")
        return [buffered]

    def finish(self, last: Tip | None) -> None:
        if last is None or last.sequence != self._sequence:
            cause = "the source ends before it" if last else "the source does not reach back to it"
            raise untrusted(self._sequence, cause)
        self._check_known({last.hash})

    def _check_known(self, hashes: set[bytes]) -> None:
        if not hashes:
            raise RefusedError(
                f"ledger {self._sequence} is older than any whose hash is still kept", hint="Trust a later one."
            )
        if wrong := hashes - {self._hash}:
            raise untrusted(self._sequence, f"its hash is {wrong.pop().hex()}, not the trusted one")


class _TrustedValidators(Trust):
    """Holds each ledger until later ones bear the signatures of enough organisations.

    No ledger vouches for itself, since its results are not signed. What a forger without a key can try fails so:

    - A changed header has another hash, which the next signed tx set does not hold.
    - A signed value in another header comes with its tx set, or fails that check. The set names the true previous hash.
    - A signed value without TX_SET is refused, and an empty-tx-set value has no signer.
    - A true ledger of a test network, where anyone has money, passes only if the user has named that network.

    `listed` is None for the well-known validators of the ledgers' network.
    """

    # A worker's file counts only once its last ledger is vouched for, which takes some ledgers after it.
    tail = 64

    def __init__(self, listed: Validators | None, signers: int, summary: Summary) -> None:
        self._listed, self._signers, self._summary = listed, signers, summary
        self._held: deque[tuple[Buffered[Extract], str | None]] = deque()  # each with its signer
        self._held_bytes = 0
        self._latest: dict[str, int] = {}  # the last ledger that each organisation signed

    async def start(self, source: Source, resumption: Resumption, threads: Threads) -> Request | None:
        self._wanted = request = resumption.request
        self._may_guess = not resumption.sinks
        self.keeper = None if source.repeatable else resumption.keeper
        network = request.network or source.named_network
        if self._listed and self._listed.network:
            check_network("the list of validators is for", self._listed.network, network)
            network = self._listed.network
        if network or self._listed:
            self._choose(network)
        # The ledgers after the end vouch for it.
        return replace(request, network=network, end=None)

    def _choose(self, network: str | None) -> Validators:
        self._listed = self._listed or Validators.well_known(str(network))
        if not self._listed:
            hint = "Pass a configuration of core or a stellar.toml that lists them as `trust=`."
            raise UsageError(f"the validators of {name_of(str(network))} are not known", hint=hint)
        if (count := len(set(self._listed.organisations.values()))) < self._signers:
            raise UsageError(
                f"`signers={self._signers}` can never be met: the number of listed organisations is {count}"
            )
        return self._listed

    def admit(self, ledger: Ledger, buffered: Buffered[Extract]) -> list[Buffered[Extract]]:
        if not (listed := self._listed):
            listed = self._choose(ledger.network)
            if ledger.network != PASSPHRASES["pubnet"] and not self._may_guess:
                name = name_of(ledger.network)
                hint = f'If that is the network you mean, pass `network="{name}"`.'
                raise UsageError(f"the source says that it is {name}, whose assets anyone can have", hint=hint)
        _require_tx_set(ledger)
        signer = signer_of(ledger.header, ledger.network)
        if signer and signer in listed.organisations:
            self._latest[listed.organisations[signer]] = ledger.sequence
        latest = sorted(self._latest.values(), reverse=True)
        vouched = latest[self._signers - 1] - 1 if len(latest) >= self._signers else 0
        released = []
        while self._held and self._held[0][0].opened.sequence <= vouched and self._wants(self._held[0][0]):
            released.append(self._held.popleft()[0])
            self._held_bytes -= released[-1].size + limits.HELD_LEDGER_BYTES
        self._held.append((buffered, signer))
        if self._held_bytes > limits.MAX_HELD_BYTES and not released:
            raise untrusted(
                self._held[0][0].opened.sequence,
                f"too few listed validators vouch for it, and no more ledgers can be held. {self._signers_seen()}",
                "The source may be forging them. If you know these validators, list them in a file for `trust=`. "
                "For ledgers from before validators signed them, trust a LEDGER:HASH.",
            )
        self._held_bytes += buffered.size + limits.HELD_LEDGER_BYTES
        self._summary.unvouched += self._wants(buffered) - len(released)
        self.done = not self._wants(self._held[0][0])
        return released

    def waiting(self) -> list[Buffered[Extract]]:
        return [held for held, _ in self._held]

    def _wants(self, buffered: Buffered[Extract]) -> bool:
        return not self._wanted.exceeds(buffered.opened.sequence, buffered.opened.close_time)

    def _signers_seen(self) -> str:
        seen = Counter(signer or "nobody" for _, signer in self._held)
        named = [f"{signer} ({count})" for signer, count in seen.most_common(_SIGNERS_NAMED)]
        others = f" and {len(seen) - len(named)} more" * (len(seen) > len(named))
        return f"From there on, ledgers were signed by {', '.join(named)}{others}"

    def finish(self, last: Tip | None) -> None:
        if self.done and not (self._summary.ledgers or self._wanted.after):
            _log.warning(EMPTY_RANGE)
        elif self._held and not self.done:
            first = self._held[0][0].opened.sequence
            said = f"the run ends before ledger {first}, since no later ledger of the source vouches for that"
            _log.warning("%s", f"{said}. {self._signers_seen()}" if len(self._held) > 1 else said)
