"""How a tx set groups its transactions.

TX_SET and core's own tx set have the same shape, and differ in their lists: positions in one, envelopes in
the other. So one reader and one writer serve both, each given a function for the lists.
"""

from collections.abc import Callable, Iterable, Iterator

from msgspec import Struct

from headerlast.stream import limits
from headerlast.stream.errors import DataError
from headerlast.stream.xdr.pack import ONE, ZERO, optional_i64, read_optional_i64, read_u32, u32

Positions = tuple[int, ...]


class Component(Struct, frozen=True):
    """Transactions that share a base fee, or that pay their own bids if it is None."""

    base_fee: int | None
    positions: Positions


class Parallel(Struct, frozen=True):
    """A phase of stages, each of clusters that core can apply side by side."""

    base_fee: int | None
    stages: tuple[tuple[Positions, ...], ...]


Phase = tuple[Component, ...] | Parallel


def read_phases(data: bytes, at: int, read_list: Callable[[int, int], tuple[Positions, int]]) -> tuple[Phase, ...]:
    """The phases at `at` in well-formed data. `read_list(at, count)` gives a list's positions and its end."""
    groups = 0

    def word() -> int:
        nonlocal at
        at += 4
        return read_u32(data, at - 4)

    def several() -> range:
        nonlocal groups
        count = word()
        groups += count
        if groups > limits.MAX_TX_SET_GROUPS:
            raise DataError(f"a tx set has more than the limit of {limits.MAX_TX_SET_GROUPS:,} groups")
        return range(count)

    def base_fee() -> int | None:
        nonlocal at
        fee = read_optional_i64(data, at)
        at += 4 if fee is None else 12
        return fee

    def positions() -> Positions:
        nonlocal at
        count = word()
        found, at = read_list(at, count)
        return found

    def component() -> Component:
        word()  # its type: there is only one
        return Component(base_fee(), positions())

    def phase() -> Phase:
        if word() == 0:
            return tuple(component() for _ in several())
        return Parallel(base_fee(), tuple(tuple(positions() for _ in several()) for _ in several()))

    return tuple(phase() for _ in several())


def write_phases(phases: tuple[Phase, ...], write_list: Callable[[Positions], Iterable[bytes]]) -> Iterator[bytes]:
    yield u32(len(phases))
    for phase in phases:
        if isinstance(phase, Parallel):
            yield ONE + optional_i64(phase.base_fee) + u32(len(phase.stages))
            for stage in phase.stages:
                yield u32(len(stage))
                for cluster in stage:
                    yield u32(len(cluster))
                    yield from write_list(cluster)
        else:
            yield ZERO + u32(len(phase))
            for component in phase:
                yield ZERO + optional_i64(component.base_fee) + u32(len(component.positions))
                yield from write_list(component.positions)


def components_of(phases: tuple[Phase, ...]) -> Iterator[Component]:
    """Every list of positions, with the base fee that applies to it."""
    for phase in phases:
        if isinstance(phase, Parallel):
            yield from (Component(phase.base_fee, cluster) for stage in phase.stages for cluster in stage)
        else:
            yield from phase
