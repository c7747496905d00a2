"""The emulator as a source, and a fleet on it that has a past and goes on in the present."""

import itertools
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from random import Random
from typing import Literal

import trio

from headerlast.producers.emulator.chain import Chain, Signers, Usage, Workload
from headerlast.producers.emulator.meters import Meters
from headerlast.producers.emulator.registers import Registers
from headerlast.producers.emulator.transactions import Builder
from headerlast.producers.emulator.transfers import Transfers
from headerlast.stream import limits
from headerlast.stream.errors import UsageError
from headerlast.stream.networks import passphrase_of
from headerlast.stream.source import FIRST_LEDGER, Request, Send, Source
from headerlast.stream.tasks import open_nursery
from headerlast.stream.times import parse_time
from headerlast.stream.wire.records import Network, Open, Record, in_chunks
from headerlast.stream.xdr.addresses import address_text, contract_text

START_TIME = datetime(2026, 1, 1, tzinfo=UTC)
# Transactions in a ledger. `transfers` has a device for each by default, and the others have 8.
_DEFAULT_TXS = {"meters": 8, "registers": 8, "transfers": 9000}
_MAX_TXS = limits.MAX_LEDGER_BYTES // 5000
_MAX_INTERVAL_SECONDS = 366 * 86_400
_PAST_SECONDS, _LIVE_SECONDS = 3600, 5
_DEVICES, _FAULTS = 16, ("silence", "spike", "replaced", "zero")


class Emulator(Source):
    """Closes ledgers that verify in full, as fast as they are taken. Wrap it in `Paced` for core's timing.

    The chain starts at ledger 2, at `start_time`, and each ledger closes `interval` seconds after the last.
    The same arguments give the same bytes. `first` and `ledgers` choose the part that is sent: the ledgers
    before it are generated and dropped. With `signed`, four validators take turns to sign the headers.
    """

    repeatable = True

    def __init__(
        self,
        workload: Literal["meters", "registers", "transfers"] = "meters",
        *,
        ledgers: int | None = None,
        first: int = FIRST_LEDGER,
        txs: int | None = None,
        devices: int | None = None,
        seed: int = 1,
        start_time: str | int | datetime = START_TIME,
        interval: int = 5,
        network: str = "standalone",
        signed: bool = False,
    ) -> None:
        if workload not in _DEFAULT_TXS:
            raise UsageError(f"{workload!r} is not a workload: choose meters, registers or transfers")
        self._workload, self._seed, self._interval = workload, seed, interval
        self._txs = _DEFAULT_TXS[workload] if txs is None else txs
        self._devices = devices or (self._txs if workload == "transfers" else _DEFAULT_TXS[workload])
        for name, value, low, high in (
            ("txs", self._txs, 0, _MAX_TXS),
            ("devices", self._devices, 0, limits.MAX_LEDGER_TRANSACTIONS),
            ("interval, in seconds,", interval, 1, _MAX_INTERVAL_SECONDS),
        ):
            if not low <= value <= high:
                raise UsageError(f"the emulator's {name} must be between {low} and {high:,}")
        self._start_time = parse_time(start_time)
        self._network = passphrase_of(network)
        self._signers = Signers(self._network, seed) if signed else None
        self._first = max(first, FIRST_LEDGER)
        self.finite = ledgers is not None
        self.last_ledger = None if ledgers is None else self._first + ledgers - 1

    def _new_workload(self, builder: Builder) -> Workload:
        if self._workload == "transfers":
            return Transfers(builder, self._seed, self._txs, self._devices)
        kind = Meters if self._workload == "meters" else Registers
        return kind(builder, self._seed, self._txs, self._devices, self._interval)

    def _close_time(self, sequence: int) -> int:
        return self._start_time + (sequence - FIRST_LEDGER) * self._interval

    def _ledgers(self) -> Iterator[tuple[int, list[Record], list[Usage]]]:
        """The whole chain, up to the last ledger to send."""
        builder, chain = Builder(self._network), Chain(f"{self._network}/{self._seed}".encode(), signers=self._signers)
        workload = self._new_workload(builder)
        for sequence in itertools.count(FIRST_LEDGER):
            if self.last_ledger is not None and sequence > self.last_ledger:
                return
            close_time = self._close_time(sequence)
            content = workload.fill(sequence, close_time, Random(f"{self._seed}/{sequence}"))
            yield (
                sequence,
                chain.close(close_time, content.drafts, content.upgrades, content.evicted),
                content.usage,
            )

    def validators(self) -> str:
        """The text of a file for `trust`, which lists the validators that sign a `signed` chain of this seed."""
        return Signers(self._network, self._seed).listed()

    def records(self) -> Iterator[Record]:
        """The stream, without trio."""
        yield Network(self._network)
        for sequence, records, _ in self._ledgers():
            if sequence >= self._first:
                yield from records

    async def produce(self, request: Request, send: Send) -> None:
        first = max(self._first, request.start if isinstance(request.start, int) else 0)
        ledgers = self._ledgers()
        sender, receiver = trio.open_memory_channel[list[Record]](0)

        async def generate() -> None:
            """Build the next ledger while this one is sent, as core applies while it writes."""
            with sender:
                while ledger := await trio.to_thread.run_sync(next, ledgers, None):
                    if ledger[0] >= first:
                        await sender.send(ledger[1])

        await send([Network(self._network)])
        async with open_nursery() as nursery:
            nursery.start_soon(generate)
            async for records in receiver:
                for chunk in in_chunks(records):
                    await send(chunk)

    def totals(self, meter: str, start: int = 0, end: int | None = None) -> dict[tuple[str, str], tuple[int, int]]:
        """The true units and count for each (contract, device) of a built-in meter, over Unix seconds [start, end).

        They come from what the workload meant to write, and not from reading the ledgers. For `registers`, those
        of `readings` are what the devices truly used, whatever their faults. A cumulative meter with their
        `rollover` should find just that. A device's first reading adds nothing.
        """
        if not self.finite:
            raise UsageError("only an emulator with a number of ledgers has totals")
        totals: dict[tuple[bytes, bytes], tuple[int, int]] = {}
        cumulative, met = (self._workload, meter) == ("registers", "readings"), set[bytes]()
        earlier = set[Usage]()
        for usage in (usage for sequence, _, usage in self._ledgers() if sequence >= self._first):
            for reading in (reading for reading in usage if reading.meter == meter and reading not in earlier):
                used = 0 if cumulative and reading.device not in met else reading.units
                met.add(reading.device)
                if start <= reading.timestamp and (end is None or reading.timestamp < end):
                    units, count = totals.get((reading.contract, reading.device), (0, 0))
                    totals[reading.contract, reading.device] = units + used, count + 1
            earlier.update(usage if meter == "readings" and not cumulative else ())  # a late one may repeat another
        return {(contract_text(c), address_text(bytes(8) + device)): total for (c, device), total in totals.items()}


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
