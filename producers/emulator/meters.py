"""The `meters` workload: devices report to a meter contract, amid the things that trip up an indexer."""

from collections import deque
from hashlib import sha256
from random import Random

from msgspec import Struct

from headerlast.producers.emulator import values
from headerlast.producers.emulator.chain import MAX_TX_SET_SIZE_UPGRADE, VERSION_UPGRADE, Content, Usage, Workload
from headerlast.producers.emulator.transactions import Account, Builder, Operation, invoke, restore
from headerlast.stream.wire.records import Upgrade
from headerlast.stream.xdr.pack import u32

# A household's use in each UTC hour, in percent of its mean.
_DAILY_CURVE = (
    50, 45, 40, 40, 45, 60, 105, 150, 140, 105, 90, 90, 100, 95, 90, 95, 115, 160, 190, 180, 150, 115, 85, 65,
)  # fmt: skip
_NAMESPACE = b"MTAG"
_SUBMIT = values.symbol("submit_reading")
# The contract keeps this many of a device's readings, and removes the stale one with each new one.
_KEPT_ON_CHAIN = 12
_TTL_LEDGERS = 120_960
_PROTOCOL_UPGRADE_LEDGER, _NEW_PROTOCOL = 20, 26


# A time, and the units that were used then.
Reported = tuple[int, int]


def share_of_mean(time: int, random: Random) -> int:
    """How much a device uses at a time, in ten-thousandths of its mean."""
    return _DAILY_CURVE[time // 3600 % 24] * random.randrange(80, 121)


def reading_key(device: bytes, number: int) -> bytes:
    return values.blob(
        _NAMESPACE + values.vector(values.symbol("RawReading"), values.account(device), values.unsigned(number))
    )


def reading_value(source: bytes, timestamp: int, units: int) -> bytes:
    return values.mapping(source=values.account(source), timestamp=values.unsigned(timestamp), value=values.i128(units))


class _Stored(Struct, frozen=True):
    key: bytes
    entry: bytes
    ttl: bytes


class Device(Struct):
    account: Account
    units_per_second: int
    stored: deque[_Stored]
    readings: int = 0


class Meters(Workload):
    """Signatures are real."""

    def __init__(self, builder: Builder, seed: int, txs: int, devices: int, interval: int) -> None:
        from stellar_sdk import Keypair

        random = Random(f"{seed}/accounts")
        keypairs = (Keypair.from_raw_ed25519_seed(random.randbytes(32)) for _ in range(devices + 1))
        self._utility, *accounts = (Account(keypair.raw_public_key(), keypair.sign) for keypair in keypairs)
        self._devices = [Device(account, random.randrange(600, 2400), deque()) for account in accounts]
        self._builder = builder
        self._txs = txs
        self._seconds_per_reading = max(interval * devices / max(txs, 1), 1)
        self._contract = sha256(f"meter contract {seed}".encode()).digest()
        self._archived: deque[tuple[Device, _Stored]] = deque(maxlen=100)
        self._turn = 0

    def fill(self, ledger: int, close_time: int, random: Random) -> Content:
        content = Content()
        for _ in range(0 if ledger % 17 == 0 else self._txs):
            device = self._devices[self._turn % len(self._devices)]
            self._turn += 1
            if self._is_silent(device, close_time):
                continue
            roll = random.random()
            if roll < 0.03:
                amount = random.randrange(1, 10**8)
                operation = self._builder.payment(ledger, device.account, self._utility, amount)
                content.usage.append(Usage("transfers", self._builder.token, device.account.key, close_time, amount))
            elif roll < 0.06 and self._archived:
                operation = self._restore()
            else:
                operation = self._submit(ledger, close_time, device, random, content)
            sponsor = self._utility if random.random() < 0.1 else None
            content.drafts.append(self._builder.transaction(ledger, device.account, operation, sponsor=sponsor))
        if ledger % 7 == 0 and (device := random.choice(self._devices)).stored:
            stored = device.stored.popleft()
            self._archived.append((device, stored))
            content.evicted += values.ttl_key(stored.key), stored.key
        if ledger == _PROTOCOL_UPGRADE_LEDGER:
            content.upgrades.append(Upgrade(u32(VERSION_UPGRADE) + u32(_NEW_PROTOCOL)))
        if ledger % 1000 == _PROTOCOL_UPGRADE_LEDGER:
            content.upgrades.append(Upgrade(u32(MAX_TX_SET_SIZE_UPGRADE) + u32(1000 + ledger)))
        return content

    def _submit(self, ledger: int, close_time: int, device: Device, random: Random, content: Content) -> Operation:
        address = device.account.key
        timestamp, units = self._measure(close_time, device, random)
        arguments = values.account(address), values.account(address), values.i128(units)
        data_key = reading_key(address, device.readings)
        key = values.data_key(self._contract, data_key)
        if random.random() < 0.05:
            return invoke(self._contract, _SUBMIT, arguments, writes=[key], successful=False)
        entry = values.data_entry(ledger, self._contract, data_key, reading_value(address, timestamp, units))
        new = _Stored(key, entry, values.ttl_entry(ledger, key, ledger + _TTL_LEDGERS))
        writes, changes = [key], [values.CREATED + new.entry, values.CREATED + new.ttl]
        device.stored.append(new)
        while len(device.stored) > _KEPT_ON_CHAIN:
            stale = device.stored.popleft()
            writes.append(stale.key)
            changes += values.STATE + stale.entry, values.REMOVED + stale.key
            changes += values.STATE + stale.ttl, values.REMOVED + values.ttl_key(stale.key)
        content.usage += (
            Usage("readings", self._contract, address, *one) for one in self._used(device, timestamp, units)
        )
        device.readings += 1
        return invoke(self._contract, _SUBMIT, arguments, writes=writes, changes=changes)

    def _is_silent(self, device: Device, close_time: int) -> bool:
        return False

    def _measure(self, close_time: int, device: Device, random: Random) -> tuple[int, int]:
        """The timestamp and value of a device's next reading."""
        timestamp = max(close_time - (random.randrange(60, 6 * 3600) if random.random() < 0.03 else 0), 0)
        share = share_of_mean(timestamp, random)
        return timestamp, int(device.units_per_second * self._seconds_per_reading) * share // 10_000

    def _used(self, device: Device, timestamp: int, value: int) -> list[Reported]:
        """What a reading that has reached the ledger shows to have been used."""
        return [(timestamp, value)]

    def _restore(self) -> Operation:
        device, stored = self._archived.popleft()
        device.stored.appendleft(stored)
        return restore(stored.key, [values.RESTORED + stored.entry, values.RESTORED + stored.ttl])
