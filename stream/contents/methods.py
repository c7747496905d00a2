"""The methods that a closed ledger, a batch and a transaction share."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from headerlast.stream.contents import filters
from headerlast.stream.contents.events import EVENT_TYPES, Event, events
from headerlast.stream.contents.filters import Filter
from headerlast.stream.contents.places import in_ledger
from headerlast.stream.contents.rows import Rows


class Contents:
    """Each method gives records in the order in which core applied them. A filter takes one value or several."""

    __slots__ = ()
    _WHOLE_LEDGER: ClassVar[bool] = False

    def _batches(self) -> Sequence[Rows]:
        raise NotImplementedError

    def events(
        self, contract: Filter = None, topics: Sequence[Any] = (), *, types: Filter = "contract"
    ) -> Iterator[Event]:
        """The events that contracts emitted in successful transactions, or those of the `types` given.

        `topics` are the leading topics to match, where None matches any. The types are `contract`, `system` and
        `fee`. Only a whole ledger can number its fee events as Stellar RPC does: from a batch or a transaction,
        the id of one that comes before or after all transactions ends in its transaction's position.
        """
        wanted = filters.names(types, EVENT_TYPES, "a type of event")
        placed = in_ledger(self._batches(), fees="fee" in wanted, whole=self._WHOLE_LEDGER)
        contracts = filters.contract_ids(None if contract == "" else contract)
        return events(placed, contracts, [topics] if isinstance(topics, str) else topics, wanted)
