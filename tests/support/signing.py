"""A signed chain, and ways to forge it."""

from msgspec.structs import replace

from headerlast.producers.emulator.chain import Signers
from headerlast.stream import Header
from tests.support.building import NETWORK, Bytes, emulated, encode

CHAIN = emulated(10, signed=True)
TRUST = {"trust": "validators.toml"}
SIGNERS, STRANGERS = Signers(NETWORK, 1), Signers(NETWORK, 666)


def source(ledgers=CHAIN):
    return Bytes(encode(ledgers))


class Forger:
    """Gives each header the `ext` that `choose(sequence, tx_set_hash, close_time)` returns."""

    def __init__(self, choose):
        self.sign = choose


def with_header(ledger, old, new):
    xdr = ledger[-1].header.xdr
    assert xdr.count(old) == 1
    return [*ledger[:-1], replace(ledger[-1], header=Header.parse(xdr.replace(old, new)))]
