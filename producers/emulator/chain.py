"""Closes ledgers: puts what a workload gives into a tx set, and hashes it all into a header."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from hashlib import sha256
from random import Random

from msgspec import Struct

from headerlast.producers.emulator.transactions import BASE_FEE, Draft
from headerlast.stream.ledger.validators import signed_message
from headerlast.stream.source import FIRST_LEDGER
from headerlast.stream.wire.header import Header
from headerlast.stream.wire.records import Close, Eviction, Open, Record, TxRun, TxSet, Upgrade
from headerlast.stream.wire.tx_set import Component, Parallel, Positions
from headerlast.stream.xdr.pack import ZERO, array, i64, opaque, read_u32, u32, u64

VERSION_UPGRADE, MAX_TX_SET_SIZE_UPGRADE = 1, 3
_STAGES, _CLUSTERS = 2, 4
_VALIDATORS, _VALUE_SIGNED = 4, 1
_TOTAL_COINS = 10**18


class Usage(Struct, frozen=True, gc=False):
    """A reading that a built-in meter should find: the truth that rollups are compared with."""

    meter: str
    contract: bytes
    device: bytes
    timestamp: int
    units: int


class Content(Struct):
    drafts: list[Draft] = []
    usage: list[Usage] = []
    upgrades: list[Upgrade] = []
    evicted: list[bytes] = []


class Workload(ABC):
    @abstractmethod
    def fill(self, ledger: int, close_time: int, random: Random) -> Content:
        """The content of the next ledger. It may depend on earlier calls and on `random`, and nothing else."""


class Signers:
    """Validators whose keys follow from a seed, so anyone can sign as them. Each is an organisation of its own."""

    def __init__(self, network: str, seed: int) -> None:
        from stellar_sdk import Keypair

        self._network = network
        seeds = (sha256(f"{network}/{seed}/validator {n}".encode()).digest() for n in range(_VALIDATORS))
        self._keys = list(map(Keypair.from_raw_ed25519_seed, seeds))

    def sign(self, sequence: int, tx_set_hash: bytes, close_time: int) -> bytes:
        """The `ext` of a ledger's `StellarValue`. The validators take turns."""
        key = self._keys[sequence % len(self._keys)]
        signature = key.sign(signed_message(self._network, tx_set_hash, close_time))
        return u32(_VALUE_SIGNED) + ZERO + key.raw_public_key() + opaque(signature)

    def listed(self) -> str:
        """As core's configuration lists them."""
        return f"NETWORK_PASSPHRASE = {json.dumps(self._network, ensure_ascii=False)}\n" + "".join(
            f'\n[[VALIDATORS]]\nHOME_DOMAIN = "validator{n}.example"\nPUBLIC_KEY = "{key.public_key}"\n'
            for n, key in enumerate(self._keys, 1)
        )


class Chain:
    def __init__(self, genesis: bytes, version: int = 25, signers: Signers | None = None) -> None:
        self._signers = signers
        self.sequence = FIRST_LEDGER  # of the next ledger
        self._previous_hash = sha256(genesis).digest()
        self._settings = {VERSION_UPGRADE: version, MAX_TX_SET_SIZE_UPGRADE: 1000}
        self._fee_pool = 0

    def close(
        self,
        close_time: int,
        drafts: Sequence[Draft],
        upgrades: Sequence[Upgrade] = (),
        evicted: Sequence[bytes] = (),
    ) -> list[Record]:
        """The records of the next ledger. Classic transactions apply before Soroban ones."""
        drafts = sorted(drafts, key=lambda draft: draft.soroban)
        opened = Open(self.sequence, self._previous_hash, close_time, self._settings[VERSION_UPGRADE], len(drafts))
        tx_set = _tx_set(drafts)
        tx_set_hash = sha256(
            b"".join(tx_set.preimage(self._previous_hash, [d.record.envelope for d in drafts]))
        ).digest()
        result_hash = sha256(array([draft.hash + draft.record.result for draft in drafts])).digest()
        self._fee_pool += sum(int.from_bytes(draft.record.result[:8]) for draft in drafts)
        self._settings |= {read_u32(upgrade.upgrade): read_u32(upgrade.upgrade, 4) for upgrade in upgrades}
        scp_value = tx_set_hash + u64(close_time) + array([opaque(upgrade.upgrade) for upgrade in upgrades])
        scp_value += self._signers.sign(self.sequence, tx_set_hash, close_time) if self._signers else ZERO
        bucket_list_hash = sha256(self._previous_hash + result_hash).digest()  # filler: no buckets are kept
        header = Header.parse(
            b"".join(
                (
                    u32(self._settings[VERSION_UPGRADE]) + self._previous_hash + scp_value + result_hash,
                    bucket_list_hash + u32(self.sequence) + i64(_TOTAL_COINS) + i64(self._fee_pool),
                    ZERO + u64(0) + u32(BASE_FEE) + u32(5_000_000),  # inflation, id pool, base fee and reserve
                    u32(self._settings[MAX_TX_SET_SIZE_UPGRADE]) + bytes(4 * 32) + ZERO,  # skip list, ext
                )
            )
        )
        self.sequence, self._previous_hash = self.sequence + 1, header.hash
        runs = TxRun.pack(draft.record.encode() for draft in drafts)
        evictions = [Eviction(tuple(evicted))] if evicted else []
        return [opened, *runs, tx_set, *upgrades, *evictions, Close(header, 1_000_000, 10_000)]


def _tx_set(drafts: Sequence[Draft]) -> TxSet:
    """A classic phase and a parallel one. As in core, each list is sorted by hash and not by apply order."""

    def parts(positions: range, count: int) -> list[range]:
        size = max(-(-len(positions) // count), 1)
        return [positions[at : at + size] for at in range(0, len(positions), size)]

    def by_hash(positions: range) -> Positions:
        return tuple(sorted(positions, key=lambda position: drafts[position].hash))

    classic = range(sum(not draft.soroban for draft in drafts))
    soroban = range(classic.stop, len(drafts))
    components = (Component(BASE_FEE, by_hash(classic)),) if classic else ()
    stages = tuple(tuple(map(by_hash, parts(stage, _CLUSTERS))) for stage in parts(soroban, _STAGES))
    return TxSet((components, Parallel(BASE_FEE if stages else None, stages)))
