"""A source that changes real ledgers, and repairs every hash that it can without a validator's key."""

from hashlib import sha256

from msgspec.structs import replace

from headerlast.producers.emulator import values
from headerlast.stream import Header, Tx, TxBatch, TxRun, TxSet
from headerlast.stream.lcm.from_lcm import Lcm, LcmConverter
from headerlast.stream.ledger.columns import RECORD, envelope_paths, outcome_paths
from headerlast.stream.ledger.hashing import event_hashes
from headerlast.stream.networks import PASSPHRASES
from headerlast.stream.xdr.pack import ZERO, array, i64, u32
from headerlast.stream.xdr.plan import Plan
from tests.support.building import split

PUBNET = PASSPHRASES["pubnet"]
_EVENT_LISTS = Plan("TransactionMeta", "v4.operations.*.events")
_EVENTS = Plan("TransactionMeta", "v4.operations.*.events.*")
_CLASSIC_EVENTS = Plan("TransactionMeta", "v4.operations.*.events", "v4.events", "v4.sorobanMeta")
_PAYMENTS = Plan("TransactionEnvelope", "v1.tx.operations.*.body.paymentOp.amount")
_AMOUNTS = Plan(
    "TransactionResult",
    "result.results.*.tr.pathPaymentStrictSendResult|pathPaymentStrictReceiveResult.success.last.amount",
)
_COLUMNS = [*envelope_paths("tx"), *outcome_paths("result")]


def real_ledgers(lcms):
    """Each as a list of records, with single transactions."""
    converter = LcmConverter()
    return list(map(list, split(record for lcm in lcms for record in converter.feed(Lcm(lcm)))))


def put(data, span, new):
    return data[: span[1]] + new + data[span[2] :]


def without_classic_events(tx):
    meta, (lists, fees, soroban) = tx.meta, _CLASSIC_EVENTS.walk(tx.meta)
    for span in reversed([*([] if soroban.words(meta)[0] else lists), *fees]):
        meta = put(meta, span, ZERO)
    return replace(tx, meta=meta)


class Forger:
    """Each forgery changes a ledger's records in place. `gift` is the event that it would like to have believed."""

    def __init__(self, random, gift):
        self.random, self.gift = random, gift

    def forge(self, chain):
        """A copy of the chain with some forgeries, repaired as far as this one chooses to."""
        chain, random = [list(ledger) for ledger in chain], self.random
        at = random.randrange(len(chain))
        forgeries = [self.event] * 4 + [self.payment, self.result, self.order, self.drop, self.header]
        for forgery in random.choices(forgeries, k=random.choice((1, 1, 2))):
            forgery(chain[at])
        effort = random.randrange(5)
        if effort >= 1:
            self.rehash(chain[at], tx_set=effort != 2)
        for before, ledger in zip(chain[at:], chain[at + 1 :]) if effort >= 2 else ():
            self.relink(ledger, before[-1].header.hash, tx_set=effort >= 3, unsigned=effort == 4)
        if random.random() < 0.1:
            del chain[random.randrange(len(chain))]
        return chain

    def _some(self, ledger, plan, field):
        """The index of a transaction that has a value of this plan, and that value's span."""
        found = [
            (n, spans)
            for n, tx in enumerate(ledger)
            if isinstance(tx, Tx) and (spans := plan.walk(getattr(tx, field))[0])
        ]
        n, spans = self.random.choice(found)
        return n, spans[self.random.randrange(len(spans))]

    def event(self, ledger):
        n, span = self._some(ledger, _EVENTS, "meta")
        meta = ledger[n].meta
        whole = next(one for one in _EVENT_LISTS.walk(meta)[0] if one[1] <= span[1] < one[2])
        events = [meta[start:end] for _, start, end in _EVENTS.walk(meta)[0] if whole[1] <= start < whole[2]]
        larger = events[0][:-8] + i64(10**13) if events[0][-20:-8] == values.i128(0)[:12] else self.gift
        forged = [[*events, self.gift], [self.gift, *events[1:]], [larger, *events[1:]], events[1:], events[::-1]]
        ledger[n] = replace(ledger[n], meta=put(meta, whole, array(self.random.choice(forged))))

    def payment(self, ledger):
        """It changes the signed amount, and drops the events that would give that away."""
        n, span = self._some(ledger, _PAYMENTS, "envelope")
        ledger[n] = replace(ledger[n], envelope=put(ledger[n].envelope, span, i64(10**13)))
        self._without_events(ledger)

    def result(self, ledger):
        n, span = self._some(ledger, _AMOUNTS, "result")
        ledger[n] = replace(ledger[n], result=put(ledger[n].result, span, i64(10**13)))
        self._without_events(ledger)

    def _without_events(self, ledger):
        ledger[:] = [without_classic_events(record) if isinstance(record, Tx) else record for record in ledger]

    def order(self, ledger):
        one, other = self.random.sample(range(1, ledger[0].tx_count + 1), 2)
        ledger[one], ledger[other] = ledger[other], ledger[one]
        self._renumber(ledger, {one - 1: other - 1, other - 1: one - 1})

    def drop(self, ledger):
        """It makes a payment fail."""
        n, _ = self._some(ledger, _PAYMENTS, "envelope")
        ledger[n] = replace(ledger[n], result=ledger[n].result[:8] + u32(2**32 - 5) + ZERO)

    def header(self, ledger):
        xdr = ledger[-1].header.xdr
        ledger[-1] = replace(ledger[-1], header=Header.parse(xdr[:-40] + self.random.randbytes(4) + xdr[-36:]))

    def _renumber(self, ledger, moved):
        def again(value):
            if isinstance(value, int):
                return moved.get(value, value)
            if isinstance(value, tuple):
                return tuple(map(again, value))
            field = "positions" if hasattr(value, "positions") else "stages"
            return replace(value, **{field: again(getattr(value, field))})

        n = ledger[0].tx_count + 1
        ledger[n] = TxSet(again(ledger[n].phases))

    def rehash(self, ledger, *, tx_set):
        opened, count = ledger[0], ledger[0].tx_count
        for n in range(1, count + 1):
            body = ledger[n].encode()[8:]
            spans = dict(zip(_COLUMNS, RECORD.walk(body)))
            if spans["promised"] and spans["values"]:
                promised, true = spans["promised"].slice(body, 0), event_hashes(body, spans["values"], spans["events"])
                ledger[n] = replace(ledger[n], result=ledger[n].result.replace(promised, true))
        run = TxRun.join([tx.encode() for tx in ledger[1 : count + 1]])
        pairs = TxBatch(run, opened, 0, PUBNET, check_events=False).columns.result_pairs
        self._change_header(ledger, ledger[-1].header.result_hash, sha256(u32(count) + pairs).digest())
        if tx_set:
            self._rehash_set(ledger)

    def relink(self, ledger, previous, *, tx_set, unsigned):
        self._change_header(ledger, ledger[0].previous_hash, previous)
        ledger[0] = replace(ledger[0], previous_hash=previous)
        if tx_set:
            self._rehash_set(ledger)
        else:
            ledger[:] = [record for record in ledger if not isinstance(record, TxSet)]
        if unsigned:
            (signature,) = Plan("LedgerHeader", "scpValue.ext").walk(xdr := ledger[-1].header.xdr)[0]
            ledger[-1] = replace(ledger[-1], header=Header.parse(put(xdr, signature, ZERO)))

    def _rehash_set(self, ledger):
        opened = ledger[0]
        envelopes = [tx.envelope for tx in ledger[1 : opened.tx_count + 1]]
        digest = sha256(b"".join(ledger[opened.tx_count + 1].preimage(opened.previous_hash, envelopes))).digest()
        self._change_header(ledger, ledger[-1].header.tx_set_hash, digest)

    def _change_header(self, ledger, old, new):
        close = ledger[-1]
        ledger[-1] = replace(close, header=Header.parse(close.header.xdr.replace(old, new)))
