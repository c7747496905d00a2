"""Prints the last balance, in stroops, of each account and trustline that some ledgers changed.

python examples/balances.py SOURCE [ACCOUNT...]
"""

import sys

from headerlast.consumers import read
from headerlast.producers import open_source

source, *accounts = sys.argv[1:]
balances: dict[tuple[str, str], int] = {}

for ledger in read(open_source(source)):
    for change in ledger.changes(entries=["account", "trustline"], accounts=accounts or None):
        entry = (change.after or change.before)["data"][change.entry]
        match entry.get("asset"):
            case {"credit_alphanum4": credit} | {"credit_alphanum12": credit}:
                asset = f"{credit['asset_code']}:{credit['issuer']}"
            case {"pool_share": pool}:
                asset = pool
            case _:
                asset = "native"
        balances[entry["account_id"], asset] = entry["balance"] if change.after else 0

for (account, asset), balance in sorted(balances.items()):
    print(account, asset, balance)
