"""The columns against the same values worked out in plain Python, from stellar-sdk's objects."""

from stellar_sdk import xdr

from headerlast.stream import Open, TxRun
from headerlast.stream.lcm.from_lcm import Lcm, LcmConverter
from headerlast.stream.ledger.columns import Columns
from headerlast.stream.networks import PASSPHRASES
from headerlast.stream.xdr.plan import Plan


def test_columns_give_records_and_operations(pubnet_lcms):
    records = list(LcmConverter().feed(Lcm(pubnet_lcms[63092982])))
    opened, run = (next(r for r in records if isinstance(r, kind)) for kind in (Open, TxRun))
    columns = Columns(run, opened, 0, PASSPHRASES["pubnet"])
    assert list(map(columns.record, range(run.count))) == list(run)
    metas = [xdr.TransactionMeta.from_xdr_bytes(tx.meta).v4 for tx in list(run)[:60]]
    expected = [(row, n) for row, m in enumerate(metas) for n, op in enumerate(m.operations) for _ in op.events]
    assert list(zip(columns.events.rows(), columns.event_operations))[: len(expected)] == expected
    (types,) = Plan("ContractEvent", "type").walk(columns.data, columns.events, keep_rows=True)
    assert types.rows() == columns.events.rows() == memoryview(types)[::3].tolist()
    assert list(types.within(columns.events)) == list(range(len(types)))
