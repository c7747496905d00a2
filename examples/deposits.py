"""Credits what some accounts receive to a SQLite database of your own, with memos, exactly once.

    python examples/deposits.py [--network NAME] [--trust FILE] [--fill-from SOURCE] SOURCE DATABASE ACCOUNT...

A ledger's deposits and its token are written in one transaction. So however the program ends, the next run goes on
after the last ledger that the database holds, and no deposit is lost or counted twice. On pubnet and testnet, a ledger
counts only once a validator has vouched for it, so the source can't invent a deposit. For any other network, list its
validators with --trust. A pipe sends nothing twice, so after a restart it needs --fill-from.
"""

import argparse
import sqlite3
from pathlib import Path

import stellar_sdk

from headerlast.consumers import Cursor, read
from headerlast.producers import open_source

PUBNET, TESTNET = stellar_sdk.Network.PUBLIC_NETWORK_PASSPHRASE, stellar_sdk.Network.TESTNET_NETWORK_PASSPHRASE

parser = argparse.ArgumentParser()
parser.add_argument("--network", help="pubnet by default, or for files on this machine their own")
parser.add_argument("--trust", metavar="FILE", help="the validators, as core's configuration lists them")
parser.add_argument("--fill-from", metavar="SOURCE", help="where to get the ledgers that the source lacks")
parser.add_argument("source")
parser.add_argument("database")
parser.add_argument("accounts", nargs="+")
arguments = parser.parse_args()

# A server must not choose the network, since it could name one that has no validators.
network, path = arguments.network, Path(arguments.source)
if not network and (path.is_file() or path.is_dir()):
    network = next(iter(read(open_source(path)))).network
network = network or (TESTNET if arguments.source == "testnet" else PUBNET)
public = network in (PUBNET, TESTNET) or network.lower() in ("pubnet", "mainnet", "testnet")
trust = arguments.trust or ("validators" if public else None)

db = sqlite3.connect(arguments.database)
db.executescript(
    """
    CREATE TABLE IF NOT EXISTS deposits (id TEXT, account TEXT, muxed_id TEXT, memo, asset TEXT, amount TEXT);
    CREATE TABLE IF NOT EXISTS place (id INTEGER PRIMARY KEY, token TEXT);
    CREATE TABLE IF NOT EXISTS first_run AS SELECT hex(randomblob(8)) AS name;
    """
)
(token,) = db.execute("SELECT max(token) FROM place").fetchone()
watched = set(arguments.accounts)
# Until there is a token, a cursor remembers where the first run began, since a live source moves on.
(name,) = db.execute("SELECT name FROM first_run").fetchone()
cursor = None if token else Cursor(name, f"{arguments.database}.start")

source = open_source(arguments.source, fill_from=arguments.fill_from or ())
for ledger in read(source, after=token, cursor=cursor, network=network, trust=trust):
    with db:
        for deposit in ledger.deposits(watched):
            # SQLite's integers are too small for ids and amounts.
            muxed_id, memo, amount = (
                str(value) if isinstance(value, int) else value
                for value in (deposit.muxed_id, deposit.memo, deposit.amount)
            )
            row = deposit.id, deposit.recipient, muxed_id, memo, deposit.asset, amount
            db.execute("INSERT INTO deposits VALUES (?, ?, ?, ?, ?, ?)", row)
        db.execute("REPLACE INTO place VALUES (1, ?)", (ledger.token,))
    print("ledger", ledger.sequence, flush=True)
db.close()
