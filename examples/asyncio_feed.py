"""An asyncio program that follows ledgers in one task, and answers questions about them in others.

    python examples/asyncio_feed.py SOURCE

It listens on a port of this machine, and tells each client the last ledger and the operations so far, as JSON.
"""

import asyncio
import json
import sys
from collections import Counter

from headerlast.consumers import read
from headerlast.producers import open_source


async def main(source: str) -> None:
    last, counts = None, Counter[str]()

    async def answer(_: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        client.write(json.dumps({"ledger": last, "operations": counts}).encode() + b"\n")
        client.close()
        await client.wait_closed()

    async with await asyncio.start_server(answer, "127.0.0.1") as server:
        print("listening on port", server.sockets[0].getsockname()[1], flush=True)
        async for ledger in read(open_source(source)):
            counts.update(operation.type for operation in ledger.operations() if operation.successful)
            last = ledger.sequence
            print("ledger", last, flush=True)


asyncio.run(main(sys.argv[1]))
