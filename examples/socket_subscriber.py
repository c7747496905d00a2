"""Prints each closed, verified ledger from a server.

headerlast emulate --ledgers 3 --to tcp://7000 &
python examples/socket_subscriber.py tcp://127.0.0.1:7000
"""

import sys

import trio

from headerlast.consumers import follow
from headerlast.producers import open_source


async def main(address: str) -> None:
    async with follow(open_source(address)) as ledgers:
        async for pending in ledgers:
            if ledger := await pending.closed():
                print(ledger.sequence, ledger.hash.hex(), ledger.transactions, flush=True)


trio.run(main, sys.argv[1])
