"""An LCM's tx set, whose envelopes wait to be paired with their outcomes.

The set is not in apply order and holds no hashes. So each envelope is hashed, once, and each outcome then claims
the envelope that has the hash which it states.
"""

from headerlast.stream.lcm.window import Values
from headerlast.stream.ledger.hashing import Unclaimed, tx_hashes
from headerlast.stream.ledger.walked import Walked, WholeTxSet, network_id
from headerlast.stream.wire.records import TxSet
from headerlast.stream.wire.tx_set import Positions, read_phases
from headerlast.stream.xdr.pack import optional_i64
from headerlast.stream.xdr.walker import Spans, interleave


class Pairing:
    """`values` is the tx set's section of an LCM, with these `spans`."""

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
