"""The `registers` workload: like `meters`, but each device reports a running total, which rolls over."""

from random import Random

from msgspec import Struct

from headerlast.producers.emulator.meters import Device, Meters
from headerlast.producers.emulator.transactions import Builder

# The registers have eight digits. A device uses about that much in a day.
ROLLOVER = 100_000_000


class _Register(Struct):
    """All that a device has used, which never wraps, as of a time; and both as they last reached a ledger."""

    used: int
    time: int = -1
    reported: int = 0
    reported_time: int = -1


class Registers(Meters):
    """A submission that fails loses nothing, since the next one holds its usage too."""

    def __init__(self, builder: Builder, seed: int, txs: int, devices: int, interval: int) -> None:
        super().__init__(builder, seed, txs, devices, interval)
        random = Random(f"{seed}/registers")
        self._registers = {device.account.key: _Register(random.randrange(ROLLOVER)) for device in self._devices}

    def _measure(self, close_time: int, device: Device, random: Random) -> tuple[int, int]:
        register = self._registers[device.account.key]
        _, units = super()._measure(close_time, device, random)
        if register.reported_time == close_time and random.random() < 0.5:  # an older reading, which was held up
            return max(close_time - 60, 0), (register.reported - units) % ROLLOVER
        if register.time < close_time:
            # No meter can tell a whole turn of a register from none.
            register.used, register.time = min(register.used + units, self._limit(register)), close_time
        return close_time, register.used % ROLLOVER

    @staticmethod
    def _limit(register: _Register) -> int:
        return (register.reported if register.reported_time >= 0 else register.used) + ROLLOVER - 1

    def _used(self, device: Device, timestamp: int, value: int) -> int | None:
        register = self._registers[device.account.key]
        if timestamp <= register.reported_time:
            return None
        used, register.reported, register.reported_time = register.used - register.reported, register.used, timestamp
        return used
