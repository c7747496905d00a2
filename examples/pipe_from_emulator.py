"""Reads a record stream from standard input, and works on each ledger while it is still closing.

headerlast emulate --ledgers 3 | python examples/pipe_from_emulator.py
"""

import trio

from headerlast.consumers import follow
from headerlast.producers import open_source


async def main() -> None:
    async with follow(open_source("-")) as ledgers:
        async for pending in ledgers:
            fees = 0
            async for tx in pending:  # as they arrive, and not verified yet
                fees += tx.fee_charged
            if ledger := await pending.closed():
                print(f"ledger {ledger.sequence}: {ledger.transactions} transactions paid {fees} stroops")
            else:
                print(f"ledger {pending.sequence} was aborted")


trio.run(main)
