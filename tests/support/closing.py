"""Closed ledgers to test on, and an account of what their balances gained that shares no code with transfers."""

import functools
from collections import Counter

from headerlast.consumers import Consumer
from headerlast.producers import open_source
from tests.support.building import run_consume


class Keeper(Consumer):
    def __init__(self):
        self.ledgers = []

    def commit(self, ledger):
        self.ledgers.append(ledger)


def read(source, **options):
    run_consume(source, keeper := Keeper(), **options)
    return keeper.ledgers


@functools.cache
def closed(path):
    return list(read(open_source(path)))


def holding(entry):
    """The holder and asset of an account's or a trustline's plain entry, and its balance. Pool shares are no asset."""
    ((kind, fields),) = entry["data"].items()
    if kind == "account":
        return (fields["account_id"], "native"), fields["balance"]
    ((arm, asset),) = fields["asset"].items()
    name = None if arm == "pool_share" else f"{asset['asset_code']}:{asset['issuer']}"
    return (fields["account_id"], name), fields["balance"]


def unexplained(ledger):
    """By transaction, operation, account and asset: what a balance gained beyond its transfers."""
    gains = Counter()
    for change in ledger.changes(entries=["account", "trustline"]):
        for entry, sign in ((change.before, -1), (change.after, 1)):
            if entry:
                owner, balance = holding(entry)
                gains[change.position, change.operation, *owner] += sign * balance
    for transfer in ledger.transfers():
        for account, sign in ((transfer.sender, 1), (transfer.recipient, -1)):
            if account and account[0] == "G":
                gains[transfer.position, transfer.operation, account, transfer.asset] += sign * transfer.amount
    return {place: gain for place, gain in gains.items() if gain and place[-1]}
