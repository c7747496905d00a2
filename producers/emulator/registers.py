"""The `registers` workload: like `meters`, but each device reports a running total, and most have a fault."""

from collections.abc import Sequence
from random import Random

from msgspec import Struct

from headerlast.producers.emulator.meters import Device, Meters, Reported, share_of_mean
from headerlast.producers.emulator.transactions import Builder

# The registers have eight digits.
ROLLOVER = 100_000_000
# The devices take these in turn. A fault shows at a device's 20th reading, and then at every 100th.
_FAULTS = (None, "zero", "replaced", "wrap", "spike", "silence", "dip", "reset", "retry")
_FIRST_FAULT, _FAULT_PERIOD = 20, 100
_SILENT_SECONDS = 30 * 3600
# With three decimals, a register uses about 26 a day. The limit keeps a spike from passing for use.
_SLOWDOWN, _MAX_RISE = 5000, 50_000


class _Register(Struct):
    """What a dial truly showed at its last sound reading. `unconfirmed` is use that only the next one will prove."""

    fault: str | None
    value: int
    time: int = -1
    silent_until: int = 0
    unconfirmed: list[Reported] = []


class Registers(Meters):
    """A submission that fails loses nothing, since the next one holds its usage too.

    A device uses nothing between its last reading and its first after a reset, so that a meter can find all its use.
    """

    def __init__(
        self, builder: Builder, seed: int, txs: int, devices: int, interval: int, faults: Sequence[str | None] = _FAULTS
    ) -> None:
        super().__init__(builder, seed, txs, devices, interval)
        random = Random(f"{seed}/registers")
        self._registers = {}
        for number, device in enumerate(self._devices):
            fault, value = faults[number % len(faults)], random.randrange(ROLLOVER // 100, ROLLOVER // 10)
            if fault == "wrap":
                value = ROLLOVER - _FIRST_FAULT * self._rise(
                    device, max(int(self._seconds_per_reading), interval), 10_000
                )
            self._registers[device.account.key] = _Register(fault, value)

    @staticmethod
    def _rise(device: Device, seconds: int, share: int) -> int:
        return min(device.units_per_second * seconds * share // (10_000 * _SLOWDOWN) + 1, _MAX_RISE)

    def _fault(self, device: Device) -> str | None:
        return self._registers[device.account.key].fault if device.readings % _FAULT_PERIOD == _FIRST_FAULT else None

    def _is_silent(self, device: Device, close_time: int) -> bool:
        return close_time < self._registers[device.account.key].silent_until

    def _measure(self, close_time: int, device: Device, random: Random) -> tuple[int, int]:
        register = self._registers[device.account.key]
        if register.time < 0:
            return close_time, register.value
        if register.time == close_time or self._fault(device) == "retry":
            return register.time, register.value
        true = register.value + self._rise(device, close_time - register.time, share_of_mean(close_time, random))
        wrong = {
            "zero": 0,
            "spike": register.value + ROLLOVER // 3,
            "dip": register.value - 1,
            "reset": 0,
            "replaced": register.value // 10,
        }
        return close_time, wrong.get(self._fault(device) or "", true) % ROLLOVER

    def _used(self, device: Device, timestamp: int, value: int) -> list[Reported]:
        register, fault = self._registers[device.account.key], self._fault(device)
        if register.time < 0:
            register.time = timestamp
            return [(timestamp, 0)]
        if timestamp <= register.time:
            return []
        if fault in ("zero", "spike", "dip"):
            register.time = timestamp
            return []
        if fault == "silence":
            register.silent_until = timestamp + _SILENT_SECONDS
        # A rise was used before its reading.
        used = timestamp - 1, 0 if fault in ("reset", "replaced") else (value - register.value) % ROLLOVER
        known, register.unconfirmed = [*register.unconfirmed, used], []
        if value < register.value:
            register.unconfirmed.append(known.pop())
        register.value, register.time = value, timestamp
        return known
