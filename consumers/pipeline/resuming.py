"""Where a run begins, and which sinks get which ledgers.

Sinks may stand at different ledgers, as when a store committed one and the consumer beside it then failed. The
run goes on from the one that is furthest behind, and each of the others joins in after its own last ledger.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from headerlast.consumers.sink import Sink
from headerlast.stream.errors import DataError
from headerlast.stream.ledger.chain import check_chain, check_repeat
from headerlast.stream.networks import name_of
from headerlast.stream.source import Request
from headerlast.stream.wire.header import Tip
from headerlast.stream.wire.records import Open


class Resumption:
    """Asks the sinks where they stand. `request` is what to ask of the source."""

    def __init__(self, sinks: Sequence[Sink], request: Request) -> None:
        self.sinks = sinks
        self._positions = [sink.position() for sink in sinks]
        self._held = [position for position in self._positions if position]
        self._new = [sink for sink, position in zip(sinks, self._positions) if sink.resumes and not position]
        after = min((position.header for position in self._held), key=lambda header: header.sequence, default=None)
        owed = min(filter(None, (sink.owed() for sink in self._new)), default=None)
        start = owed if request.start is None and owed and after and owed <= after.sequence else request.start
        if start is not None and self._new:
            after = None  # a new store or cursor begins at the start
        self.request = replace(request, network=self._network(request.network), start=start, after=after)

    def _network(self, network: str | None) -> str | None:
        for theirs in filter(None, (position.network for position in self._held)):
            if network not in (None, theirs):
                raise DataError(
                    f"wrong network: the store or cursor belongs to {name_of(theirs)}, not {name_of(str(network))}",
                    hint="Check --network, and give each network a store of its own.",
                )
            network = theirs
        return network

    def audience(self, sequence: int) -> list[Sink]:
        """The sinks that don't have this ledger yet."""
        return [sink for sink, at in zip(self.sinks, self._positions) if at is None or at.header.sequence < sequence]

    def check_first(self, ledger: Open) -> None:
        """A run that begins at its start must not leave a gap behind a sink that stands before it."""
        for position in self._held:
            if position.header.sequence < ledger.sequence:
                check_chain(position.header, ledger.sequence, ledger.previous_hash)

    def before_commit(self, sequence: int) -> None:
        while self._new:
            self._new.pop().owe(sequence)

    def known_hashes(self, sequence: int) -> set[bytes]:
        known = {position.header.hash for position in self._held if position.header.sequence == sequence}
        return known | set(filter(None, (sink.known_hash(sequence) for sink in self.sinks)))

    def check_known(self, header: Tip) -> None:
        """Refuse a ledger that a sink has under another hash."""
        for known in self.known_hashes(header.sequence):
            check_repeat(header, known, header)

    def predates(self, sequence: int) -> bool:
        return any(sequence < position.first_ledger for position in self._held)
