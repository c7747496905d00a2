"""Each vector: its name, what it shows, and its parts. An invalid one has a single fault."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from headerlast.producers.emulator import values
from headerlast.producers.emulator.chain import MAX_TX_SET_SIZE_UPGRADE, VERSION_UPGRADE
from headerlast.stream import Close, Eviction, Goodbye, Legacy, Network, Open, Tx, TxSet, Unknown, Upgrade
from headerlast.stream.networks import PASSPHRASES
from headerlast.stream.wire.tx_set import Component, Parallel
from headerlast.stream.xdr.pack import ONE, ZERO, u32
from vectors.ledgers import CONTRACT, EVENT, NETWORK, OTHER_EVENT, Ledger, Maker, Part, altered, upgrade

START = Network(NETWORK)
KEY = values.data_key(CONTRACT, values.VOID)
TO_24, LARGER_SETS = upgrade(VERSION_UPGRADE, 24), upgrade(MAX_TX_SET_SIZE_UPGRADE, 2000)


class Vector(Struct, frozen=True):
    """A reader must accept each `Ledger` among the parts, and nothing else. Then it must stop with `error`."""

    name: str
    about: str
    parts: list[Ledger | Part | bytes]
    error: str | None = None


def three() -> tuple[Ledger, Ledger, Ledger]:
    make = Maker()
    return make.close(), make.close(make.smallest(), make.smallest()), make.close()


def valid() -> Iterator[Vector]:
    def case(name: str, about: str, *parts: Ledger | Part | bytes) -> Vector:
        return Vector(name, about, [START, *parts])

    a, b, c = three()
    make = Maker()
    yield case("example", "The example in docs/format.md.", make.close(make.smallest()), Goodbye(0))
    yield case("chain", "Three ledgers, two of them empty, and no GOODBYE.", a, b, c)
    yield case("no-ledgers", "A stream may hold no ledger.", Goodbye(0, "done"))
    yield Vector("types-0-to-4", "No NETWORK and no TX_SET.", [a.splice(TxSet), b.splice(TxSet)])
    odd = Unknown(77, b"abcde")
    parts = odd, a, b.before(Tx, odd).before(Close, Unknown(0xFFFFFFFF, b"")), Goodbye(0), odd
    yield case("unknown-types", "Unknown records, with padding, inside and outside ledgers.", *parts)
    yield case("joined", "Two files joined, so NETWORK comes again.", a, START, b)
    yield case("reopened", "A ledger starts again after its first TX.", a, *b.records[:2], b, c)
    yield case("abandoned", "GOODBYE comes inside a ledger.", a, *b.records[:2], Goodbye(0))
    yield case("resumed", "The stream goes on with NETWORK after GOODBYE.", a, *b.records[:2], Goodbye(0), START, b)
    yield case("repeated", "Two ledgers come again, and are skipped.", a, b, *a.records, *b.records, c)

    make = Maker()
    calls = make.call(), make.call(bumped=True), make.call(successful=False)
    ledger = make.close(make.payment(), make.payment(bumped=True), *calls)
    yield case("transactions", "Payments, contract calls, fee bumps and a failed call.", ledger)
    make = Maker()
    ledger = make.close(altered(make.smallest(), base_fee=None), *(make.smallest() for _ in range(3)))
    phases = (Component(100, (3,)), Component(None, (0,))), Parallel(100, (((2,), (1,)),))
    yield case("phases", "Both kinds of phase, and a component with no base fee.", ledger.with_set(TxSet(phases)))
    make = Maker(19)
    old, new = (altered(make.smallest(), base_fee=None, meta=u32(2) + ZERO * 3) for _ in range(2))
    ledger = make.close(altered(old, envelope=old.record.envelope[4:]), new).with_set(TxSet(legacy=(1, 0)))
    yield case("legacy", "A legacy tx set, a V0 envelope and LEGACY.", ledger.before(Close, Legacy(0, False)))
    make = Maker(22)
    yield case("meta-v3", "Events in V3 meta.", make.close(make.call_in_v3()))
    make = Maker(23)
    first = make.close(make.call(events=[OTHER_EVENT]))
    second = make.close(make.call(events=[OTHER_EVENT]), upgrades=[TO_24])
    about = "Events that core rewrote, under protocol 23 and in the ledger that leaves it."
    yield case("unproven", about, replace(first, unproven=1), replace(second, unproven=1))
    ledger = Maker(23).close(upgrades=[TO_24, LARGER_SETS], evicted=[KEY, values.ttl_key(KEY)])
    yield case("upgrades", "Two upgrades, an eviction and LEGACY.", ledger.before(Close, Legacy(2, True)))
    yield case("upgrade-not-applied", "Only the second of two proposed upgrades is applied.", _second_applied())
    make = Maker()
    ledger = make.close(make.eventless_payment(), make.eventless_payment())
    yield case("no-classic-events", "Payments in a ledger that has no classic events.", ledger)
    make = Maker(7)
    ledger = make.close(make.payment(events=[make.leaked(), make.paid()]))
    yield case("leak", "A payment under protocol 7 also made lumens.", ledger)
    yield case("empty-set", "A header of an EMPTY_TX_SET kind.", Maker(28).close().with_empty_set_value())


def _second_applied() -> Ledger:
    return Maker().close(upgrades=[upgrade(2, 100), LARGER_SETS]).splice(Upgrade)


def invalid() -> Iterator[Vector]:
    a, b, c = three()

    def after(error: str, name: str, about: str, *bad: Ledger | Part | bytes) -> Vector:
        """One good ledger, and then the fault."""
        parts = [one for part in bad for one in (part.records if isinstance(part, Ledger) else [part])]
        return Vector(name, about, [START, a, *parts], error)

    def alone(error: str, name: str, about: str, bad: Ledger) -> Vector:
        return Vector(name, about, [START, *bad.records], error)

    opened, tx = b.first(Open), b.first(Tx)
    yield after("cut short", "cut-in-record", "The input ends inside a record.", opened.encode()[:30])
    yield after("cut short", "cut-in-ledger", "The input ends before CLOSE.", b.splice(Close))
    yield after("goodbye", "producer-failed", "GOODBYE has reason 4.", opened, Goodbye(4, "the disk is full"))
    yield after("limit", "long-record", "A record claims 64 MiB and 4 bytes.", u32(77) + u32(2**26 + 4))
    yield after("limit", "many-transactions", "OPEN claims 1,000,001.", replace(opened, tx_count=1_000_001))
    yield after("network", "other-network", "A second NETWORK differs.", Network(PASSPHRASES["testnet"]), b)

    yield after("shape", "padding", "An unknown record's padding is not zero.", u32(77) + ONE + b"a\0\0\1", b)
    yield after("shape", "left-over", "A TX has 4 bytes left over.", b.change(Tx, refund_changes=ZERO * 2))
    yield after("shape", "short-body", "A TX lacks its last field.", b.change(Tx, refund_changes=b""))
    yield after("shape", "unknown-arm", "A meta has version 99.", b.change(Tx, meta=u32(99) + tx.meta[4:]))
    yield after("shape", "legacy-version", "LEGACY has version 99.", b.before(Close, Legacy(99, False)))

    yield after("order", "no-open", "A TX stands outside a ledger.", tx)
    yield after("order", "missing-tx", "There are fewer TX records than OPEN says.", b.splice(Tx))
    yield after("order", "extra-tx", "There are more TX records than OPEN says.", b.before(Tx, tx))
    yield after("order", "no-close", "The next ledger opens before this one closes.", b.splice(Close), c)
    yield after("order", "out-of-place", "EVICTION comes before TX_SET.", b.before(TxSet, Eviction((KEY,))))
    yield after("order", "two-sets", "TX_SET comes twice.", b.before(Close, b.first(TxSet)))
    yield after("order", "network-in-ledger", "NETWORK stands inside a ledger.", b.before(Tx, START))
    yield after("order", "after-goodbye", "A ledger follows GOODBYE.", Goodbye(0), b)

    yield after("chain", "gap", "A ledger is missing.", c)
    other = Maker(genesis=b"another chain")
    forked = other.close(), other.close()
    yield after("chain", "other-parent", "The next ledger is of another chain.", forked[1])
    yield after("chain", "other-repeat", "A ledger comes again with another hash.", forked[0])

    yield after("header", "close-time", "OPEN has another close time.", b.change(Open, close_time=1))
    yield after("header", "version", "OPEN has another protocol.", b.change(Open, version=24))
    yield after("header", "unproposed-upgrade", "The header lacks an applied upgrade.", b.before(Close, LARGER_SETS))
    swapped = Maker(23).close(upgrades=[TO_24, LARGER_SETS]).splice(Upgrade).before(Close, TO_24)
    yield alone("header", "upgrade-order", "Upgrades are not in the header's order.", swapped)
    yield after("header", "legacy-kind", "LEGACY is of version 0, but not the set.", b.before(Close, Legacy(0, False)))

    yield after("results", "result", "A fee in a result is changed.", b.change(Tx, result=ONE + tx.result[4:]))
    changed = b.change(Tx, envelope=tx.envelope.replace(b"\xaa" * 32, b"\xab" * 32)).splice(TxSet)
    yield after("results", "envelope", "A source account is changed, and there is no TX_SET.", changed)
    changed = b.splice(Tx).before(TxSet, tx).splice(TxSet)
    yield after("results", "apply-order", "Two TX records are swapped, and there is no TX_SET.", changed)

    yield after("tx set", "signature", "A signature is changed.", b.change(Tx, envelope=tx.envelope[:-1] + b"\0"))
    yield after("tx set", "base-fee", "A TX has another base fee than its component.", b.change(Tx, base_fee=101))
    for name, about, positions in (("twice", "names one TX twice", (0, 0, 1)), ("missing", "leaves a TX out", (0,))):
        tx_set = TxSet(((Component(100, positions),),))
        yield after("tx set", f"position-{name}", f"The set {about}, and the header agrees.", b.with_set(tx_set))
    beyond = b.splice(TxSet, TxSet(((Component(100, (0, 2)),),)))
    yield after("tx set", "position-beyond", "The set names a TX that is not there.", beyond)

    make, about = Maker(28), "A header of an EMPTY_TX_SET kind has "
    yield alone("empty set", "empty-set-tx", about + "a TX.", make.close(make.smallest()).with_empty_set_value())
    yield alone("empty set", "empty-set-hash", about + "a txSetHash.", make.close().with_empty_set_value(b"\1" * 32))

    make = Maker(24)
    for name, about, call in (
        ("event", "An event is changed under protocol 24.", make.call(events=[OTHER_EVENT])),
        ("event-in-fee-bump", "An event is added in a fee bump.", make.call(bumped=True, events=[EVENT, EVENT])),
        ("no-return-value", "A successful call has no return value.", make.call(return_value=None)),
    ):
        yield alone("events", name, about, make.close(call))
    make = Maker(22)
    yield alone("events", "event-in-v3", "An event is changed in V3 meta.", make.close(make.call_in_v3(OTHER_EVENT)))
    make = Maker(24)
    lying = make.close(make.call(events=[OTHER_EVENT]), upgrades=[upgrade(VERSION_UPGRADE, 25)]).change(
        Open, version=23
    )
    yield alone("events", "event-in-upgrade", "OPEN claims protocol 23, but the header goes from 24 to 25.", lying)

    make = Maker(8)
    for name, about, *drafts in (
        ("amount", "A payment's event has another amount.", make.payment(events=[make.paid(71)])),
        ("added", "A payment has its event twice.", make.payment(events=[make.paid(), make.paid()])),
        ("left-out", "A payment has a fee event, and none of its own.", make.payment(events=[])),
        ("all-left-out", "One payment has its events, and another has none.", make.eventless_payment(), make.payment()),
        ("on-another", "An operation that moves nothing has a transfer's event.", make.bump_with(make.paid())),
        (
            "leak",
            "A payment under protocol 8 claims to make lumens.",
            make.payment(events=[make.leaked(), make.paid()]),
        ),
    ):
        yield alone("classic events", f"classic-event-{name}", about, make.close(*drafts))
