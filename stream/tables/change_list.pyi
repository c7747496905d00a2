from array import array
from collections.abc import Callable, Iterator
from typing import TypeVar

from headerlast.stream.xdr.walker import Spans

_T = TypeVar("_T")

def paired(
    record: Callable[..., _T],
    data: bytes,
    changes: Spans,
    operations: array[int] | None,
    heads: dict[int, tuple[int, int | None, bytes | None]],
    reason: str,
    entries: dict[int, str],
    admits: Callable[..., bool] | None,
) -> Iterator[_T]:
    """A `record`, with the fields of a `Change`, for each change that is not a STATE, joined with the STATE before it.

    `heads` has each row's ledger, position and hash. `operations` has each change's operation, or -1 for one that has
    the `reason` given. Only changes are kept whose type of entry is in `entries`, and that `admits`, if there is one.
    """
