"""Where a run begins, and which sinks get which ledgers.

Sinks may stand at different ledgers, as when a store committed one and the consumer beside it then failed. The
run goes on from the one that is furthest behind, and each of the others joins in after its own last ledger.

A new sink is told of its first ledger as soon as that opens. So a run that fails before it has committed anything
begins there again, and not at whatever has become the newest ledger of a live source.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from headerlast.consumers.sink import Sink
from headerlast.stream.errors import gap
from headerlast.stream.ledger.chain import Position, check_chain, check_network, check_repeat
from headerlast.stream.source import Request
from headerlast.stream.wire.header import Tip
from headerlast.stream.wire.records import Open
from headerlast.stream.wire.waiting import Waiting


class Resumption:
    """Asks the sinks where they stand. `request` is what to ask of the source.

    A sink that has no ledger stands at the caller's `token`, if there is one. A source with an `open_start` has no
    first ledger of its own: it is live, or can fill in earlier ones.
    """

    def __init__(
        self, sinks: Sequence[Sink], request: Request, token: Position | None = None, *, open_start: bool = False
    ) -> None:
        self.sinks = sinks
        if frames := {sequence: frame for sink in sinks for sequence, frame in sink.waiting().items()}:
            request = replace(request, waiting=Waiting(frames))
        own = [sink.position() for sink in sinks]
        self.keeper = next((sink for sink, at in zip(sinks, own) if at), None)
        positions = [at if at and at.tip else token or at for at in own] or [token]
        self.drains = any(at and sink.drains for sink, at in zip(sinks, positions))
        self._tips = [at.tip if at else None for at in positions]
        self._new = [(sink, at) for sink, at in zip(sinks, positions) if at and not at.tip]
        self._held = [at for at in positions if at and at.tip]
        network, start = request.network, request.start
        for theirs in filter(None, (at.network for at in self._held)):
            check_network("what was read before belongs to", theirs, network)
            network = theirs
        # A start or a network that the caller gives overrules where an earlier run began.
        begun = [at for _, at in self._new if at.first_ledger and _agree(at.network, network) and start is None]
        self._begun = min(begun, key=lambda at: at.first_ledger or 0, default=Position())
        after = min(filter(None, self._tips), key=lambda tip: tip.sequence, default=None)
        if after and (first := self._begun.first_ledger) and first <= after.sequence:
            start = first
        if start is not None and self._new:
            after = None  # a new sink begins at the start
        self.request = replace(request, network=network, start=start, after=after)
        if open_start and not after:
            network = network or self._begun.network
            self.request = replace(self.request, network=network, latest_start=self._begun.first_ledger)

    def audience(self, sequence: int) -> list[int]:
        """The numbers of the sinks that don't have this ledger yet."""
        return [n for n, tip in enumerate(self._tips[: len(self.sinks)]) if tip is None or tip.sequence < sequence]

    def begin(self, network: str, ledger: Open) -> None:
        """The run's first ledger has opened. It must leave no gap behind any sink."""
        for tip in filter(None, self._tips):
            if tip.sequence < ledger.sequence:
                check_chain(tip, ledger.sequence, ledger.previous_hash)
        if (first := self._begun.first_ledger) and first < ledger.sequence and _agree(self._begun.network, network):
            hint = f"Name a source that holds it with `fill_from=`, or skip it with `start={ledger.sequence}`."
            raise gap(
                first, ledger.sequence - 1, "an earlier run began there, and stopped before its first commit", hint
            )
        position = Position(network, None, ledger.sequence)
        for sink, at in self._new:
            if at != position:
                sink.begin(position)

    def known_hashes(self, sequence: int) -> set[bytes]:
        known = {tip.hash for tip in self._tips if tip and tip.sequence == sequence}
        return known | set(filter(None, (sink.known_hash(sequence) for sink in self.sinks)))

    def check_known(self, header: Tip) -> None:
        """Refuse a ledger that a sink has under another hash."""
        for known in self.known_hashes(header.sequence):
            check_repeat(header, known)

    def predates(self, sequence: int) -> bool:
        return any(sequence < (at.first_ledger or 0) for at in self._held)


def _agree(network: str | None, other: str | None) -> bool:
    return network == other or None in (network, other)
