"""Reports one token's transfers, and resumes where it stopped.

    python examples/token_transfers.py SOURCE CONTRACT

Delivery is at least once: after a crash, a ledger's lines may come again, with the same ids.
"""

import sys

import trio

from headerlast.consumers import Consumer, Cursor, consume
from headerlast.producers import open_source
from headerlast.stream import Ledger, Open, TxBatch


class Transfers(Consumer):
    def __init__(self, token: str) -> None:
        self.token = token
        self.cursor = Cursor(f"transfers of {token}")

    def open(self, ledger: Open) -> None:
        self.staged: list[str] = []  # which also drops what an aborted ledger left

    def transactions(self, batch: TxBatch) -> None:
        for transfer in batch.transfers(contracts=self.token, kinds="transfer"):
            self.staged.append(f"{transfer.id} {transfer.sender} {transfer.recipient} {transfer.amount}\n")

    def commit(self, ledger: Ledger) -> None:
        print("".join(self.staged), end="", flush=True)


trio.run(consume, open_source(sys.argv[1]), Transfers(sys.argv[2]))
