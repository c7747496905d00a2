"""Credits what some accounts receive to a SQLite database of your own, with memos, exactly once.

    python examples/deposits.py SOURCE DATABASE ACCOUNT...

A ledger's deposits and its token are written in one transaction. So however the program ends, the next run goes on
after the last ledger that the database holds, and no deposit is lost or counted twice.
"""

import sqlite3
import sys

from headerlast.consumers import read
from headerlast.producers import open_source

source, database, *accounts = sys.argv[1:]
watched = set(accounts)
db = sqlite3.connect(database)
db.executescript(
    """
    CREATE TABLE IF NOT EXISTS deposits (id TEXT, account TEXT, muxed_id TEXT, memo, asset TEXT, amount TEXT);
    CREATE TABLE IF NOT EXISTS place (id INTEGER PRIMARY KEY, token TEXT);
    """
)
(token,) = db.execute("SELECT max(token) FROM place").fetchone()

for ledger in read(open_source(source), after=token):
    with db:
        # A payment by an asset's issuer is a mint.
        for transfer in ledger.transfers(accounts=watched, kinds=["transfer", "mint"]):
            # Any contract can emit a transfer, but only a real asset's has an `asset`. An account that pays itself,
            # as a path payment may, has received nothing from a customer.
            if transfer.asset and transfer.recipient in watched and transfer.sender != transfer.recipient:
                # SQLite's integers are too small for ids and amounts.
                muxed_id, memo, amount = (
                    str(value) if isinstance(value, int) else value
                    for value in (transfer.muxed_id, transfer.memo, transfer.amount)
                )
                row = transfer.id, transfer.recipient, muxed_id, memo, transfer.asset, amount
                db.execute("INSERT INTO deposits VALUES (?, ?, ?, ?, ?, ?)", row)
        db.execute("REPLACE INTO place VALUES (1, ?)", (ledger.token,))
    print("ledger", ledger.sequence, flush=True)
db.close()
