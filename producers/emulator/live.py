"""An emulated fleet that has a past, and goes on in the present."""

import time

import trio

from headerlast.producers.emulator.registers import Registers
from headerlast.producers.emulator.source import Emulator
from headerlast.producers.emulator.transactions import Builder
from headerlast.producers.emulator.workload import Workload
from headerlast.stream.source import FIRST_LEDGER, Request, Send
from headerlast.stream.wire.records import Open, Record

_PAST_SECONDS, _LIVE_SECONDS = 3600, 5
_DEVICES, _FAULTS = 16, ("silence", "spike", "replaced", "zero")


class LiveFleet(Emulator):
    """Registers, a few of them faulty. The past days come at once, a ledger an hour, and the rest as they close."""

    def __init__(self, days: int) -> None:
        self.past_ledgers, self._now = days * 86_400 // _PAST_SECONDS, int(time.time())
        super().__init__("registers", start_time=self._now - days * 86_400)

    def _new_workload(self, builder: Builder) -> Workload:
        faults = *_FAULTS, *[None] * (_DEVICES - len(_FAULTS))
        return Registers(builder, self._seed, _DEVICES, _DEVICES, _PAST_SECONDS, faults)

    def _close_time(self, sequence: int) -> int:
        ahead = sequence - FIRST_LEDGER - self.past_ledgers
        return self._now + ahead * (_LIVE_SECONDS if ahead > 0 else _PAST_SECONDS)

    def series(self) -> list[tuple[str, str]]:
        """The contract and the address of each device."""
        return list(Emulator("registers", ledgers=10, txs=_DEVICES, devices=_DEVICES).totals("readings"))

    async def produce(self, request: Request, send: Send) -> None:
        async def when_due(records: list[Record]) -> None:
            if isinstance(records[0], Open):
                await trio.sleep(max(records[0].close_time - time.time(), 0))
            await send(records)

        await super().produce(request, when_due)
