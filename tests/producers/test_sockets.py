import asyncio
import contextlib
import functools
import itertools
import json
import os
import signal
import socket
import stat
from pathlib import Path

import pytest
import trio
import trio.testing

from headerlast.consumers import consume, ingest
from headerlast.producers import Emulator, open_source, publish
from headerlast.producers.sockets import server
from headerlast.producers.sockets.server import HeldLedgers
from headerlast.producers.sockets.subscription import Subscription
from headerlast.stream import (
    Close,
    DataError,
    Framer,
    GapError,
    Goodbye,
    Network,
    Request,
    Source,
    Subscribe,
    UnavailableError,
    Unknown,
    UsageError,
)
from headerlast.stream.tasks import open_nursery
from headerlast.stream.transport import Endpoint
from tests.support.building import NETWORK, Bytes, emulated, encode, run_ingest
from tests.support.processes import await_line, cli, free_port, listening, started
from tests.support.servers import Proxy
from tests.support.stores import contents, totals

CHAIN = emulated(40)


class Live(Source):
    """Sends the bytes that a test gives it."""

    def __init__(self):
        self.sender, self.receiver = trio.open_memory_channel(0)

    async def produce(self, request, send):
        framer = Framer()
        async for data in self.receiver:
            await send(list(framer.feed(data)))

    async def send(self, data):
        await self.sender.send(data)
        await self.sender.send(b"")  # taken only once the first is passed on


@contextlib.asynccontextmanager
async def serving(source, target="tcp://0", **options):
    async with open_nursery() as nursery:
        yield await nursery.start(functools.partial(publish, source, target, **options))
        nursery.cancel_scope.cancel()


async def subscribe(address, first):
    stream = await Endpoint.parse(address).connect()
    await stream.send_all(Subscribe(first).encode())
    return stream


async def drain(stream):
    async with stream:
        return list(Framer().feed(b"".join([data async for data in stream])))


def sequences(records):
    return [record.header.sequence for record in records if isinstance(record, Close)]


async def test_20_subscribers_get_identical_ledgers_while_one_stalls():
    ledgers, live = [encode([ledger], None) for ledger in emulated(40, workload="transfers", txs=100)], Live()
    async with serving(live, window_bytes=2 << 20) as address:
        await live.send(Network(NETWORK).encode())
        stalled, *streams = [await subscribe(address, 2) for _ in range(21)]
        for data in [Network(NETWORK).encode(), *ledgers]:
            if data in ledgers:
                await live.send(data)
            for stream in streams:
                received = bytearray()
                while len(received) < len(data):
                    received += await stream.receive_some(len(data) - len(received))
                assert received == data
        live.sender.close()
        for stream in streams:
            assert await drain(stream) == [Goodbye(0, "the source is finished")]
        records = await drain(stalled)
    assert records[-1].reason == 2
    assert sequences(records) == list(range(2, 2 + len(sequences(records))))


async def test_a_finite_source_is_served_whole_from_any_ledger_however_late():
    async with serving(Bytes(encode(CHAIN)), window_bytes=1) as address:
        assert address.startswith("tcp://127.0.0.1:")
        for first in (0, 30, 2, 99):
            records = await drain(await subscribe(address, first))
            assert (records[0], records[-1].reason) == (Network(NETWORK), 0)
            assert sequences(records) == list(range(max(first, 2), 42))


async def test_a_live_source_with_an_end_is_served_whole_too():
    live = Live()
    async with serving(live, window_bytes=1, end=41) as address:
        await live.send(encode(CHAIN[:30]))
        await live.sender.send(encode(CHAIN[30:]))
        assert sequences(await drain(await subscribe(address, Subscribe.OLDEST))) == list(range(2, 42))


async def test_a_server_with_nothing_new_may_follow_files_that_start_later():
    Path("later").write_bytes(encode(CHAIN[10:]))
    async with serving(Bytes(encode(CHAIN))) as address:
        assert (await consume(open_source("later", address))).ledgers == 30


async def test_a_live_source_keeps_a_window():
    live = Live()
    async with serving(live, window_bytes=100_000) as address:
        await live.send(encode(CHAIN[:30]))
        with pytest.raises(GapError, match=r"ledgers 5 to 2\d are missing.*holds only ledgers \d+ to 31"):
            await consume(open_source(address), start=5)
        oldest, following = (
            await subscribe(address, Subscribe.OLDEST),
            await subscribe(address, Subscribe.NEXT),
        )
        assert await following.receive_some() == Network(NETWORK).encode()
        await live.send(encode(CHAIN[30:31]))
        live.sender.close()
        assert sequences(await drain(following)) == [32]
        held = sequences(await drain(oldest))
        assert 1 < len(held) < 6 and held[-1] == 32


async def test_a_unix_socket_is_its_owners_alone_and_replaces_only_a_dead_one():
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind("feed")
    async with serving(Bytes(encode(CHAIN)), "unix://feed") as address:
        assert stat.S_IMODE(os.stat("feed").st_mode) == 0o600
        with pytest.raises(UnavailableError, match="can't listen"):
            await publish(Bytes(b""), address)
        assert (await consume(open_source(address))).ledgers == 40
    assert not Path("feed").exists()
    Path("feed").write_text("notes")
    with pytest.raises(UnavailableError, match="not a socket"):
        await publish(Bytes(b""), "unix://feed")


async def test_subscribers_are_limited_and_garbage_costs_nothing_lasting():
    live = Live()
    async with serving(live, max_subscribers=1) as address:
        await live.send(encode(CHAIN[:1]))
        for garbage in (b"GET / HTTP/1.1\r\n\r\n", b"\xff" * 12, Subscribe(0).encode() + b"more"):
            async with await Endpoint.parse(address).connect() as peer:
                await peer.send_all(garbage)
                with contextlib.suppress(trio.BrokenResourceError):
                    async for _ in peer:
                        pass
        first = await subscribe(address, 0)
        assert await first.receive_some(4) == Network(NETWORK).encode()[:4]
        assert await drain(await subscribe(address, 0)) == [Goodbye(3, "the limit is 1 subscribers")]
        await first.aclose()


async def test_silent_and_stalled_peers_are_dropped_in_time(autojump_clock):
    broadcast = server.Server(HeldLedgers(1 << 20, keep_all=False))
    await broadcast.feed(Bytes(encode(CHAIN[:1])), Request())
    for said, patience in [(b"", server.HANDSHAKE_SECONDS), (Subscribe(0).encode(), server.STALL_SECONDS)]:
        (near, far), began = trio.testing.lockstep_stream_pair(), trio.current_time()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(far.send_all, said) if said else None
            await broadcast.handle(near)
        assert trio.current_time() - began == pytest.approx(patience)
        assert broadcast.subscribers == broadcast._handshakes == 0


async def test_a_subscriber_backs_off_and_notices_a_dead_peer(autojump_clock):
    tries, asked = [], []

    async def connect():
        tries.append(trio.current_time())
        if len(tries) <= 10:
            raise ConnectionRefusedError
        near, far = trio.testing.memory_stream_pair()
        asked.append(far)
        # The first server goes silent inside ledger 3.
        await far.send_all(
            encode([CHAIN[0], CHAIN[1][:3]]) if len(tries) == 11 else encode(CHAIN[1:3]) + Goodbye(0).encode()
        )
        return near

    summary = await consume(Subscription("server", connect), workers=0)
    waits = [later - earlier for earlier, later in itertools.pairwise(tries)]
    assert waits == pytest.approx([0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 5, 5, 5, 30.05])
    assert [await far.receive_some() for far in asked] == [Subscribe(0).encode(), Subscribe(3).encode()]
    assert (summary.ledgers, summary.aborted) == (3, 1)


def test_connections_cut_inside_ledgers_lose_and_repeat_nothing(ledgers, pubnet_contents):
    passed = {}

    def cut(connection, upstream, data):
        passed[connection] = passed.get(connection, 0) + len(data)
        return (data[: len(data) // 2], True) if passed[connection] > 2_500_000 else (data, False)

    with listening("replay", ledgers / "pubnet", "--speed", "max", "--to", "tcp://0") as (_, address):
        with Proxy(Endpoint.parse(address).port, cut) as proxy:
            summary = run_ingest(open_source(f"tcp://{proxy.port}"), "store.db", meters=["transfers"])
    assert summary.aborted >= 4 and (summary.ledgers, summary.skipped) == (12, 0)
    assert contents("store.db") == pubnet_contents


@pytest.mark.slow
def test_ingest_waits_for_a_server_and_outlasts_its_restart():
    address = f"tcp://127.0.0.1:{free_port()}"
    with started("ingest", address, "--json") as ingest:
        await_line(ingest.stderr, "trying again")
        with listening("emulate", "--ledgers", 300, "--speed", 100, "--to", address):
            reported = [ingest.stdout.readline() for _ in range(5)]
        with listening("emulate", "--ledgers", 300, "--speed", "max", "--to", address) as (emulator, _):
            reported += ingest.stdout
            assert ingest.wait() == 0
            assert "no new ledger" in cli("ingest", address).stdout
            emulator.send_signal(signal.SIGINT)
            assert emulator.wait() == 0
    assert [json.loads(line)["ledger"] for line in reported] == list(range(2, 302))
    assert totals("headerlast.db") == Emulator(ledgers=300).totals("readings")


def test_a_relay_passes_on_a_repeated_open_and_its_sources_failure():
    with listening("replay", "-", "--speed", "max", "--to", "tcp://0") as (relay, address):
        with started("ingest", address, "--json") as ingest:
            relay.stdin.write(encode([CHAIN[0], CHAIN[1][:4], CHAIN[1]]))
            assert [json.loads(ingest.stdout.readline())["ledger"] for _ in range(2)] == [2, 3]
            relay.stdin.write(CHAIN[2][0].encode() + Subscribe(1).encode())
            assert (relay.wait(), ingest.wait()) == (3, 1)
            assert b"the server's source failed" in ingest.stderr.read()


def test_a_producer_writes_to_a_fifo_and_to_a_file():
    os.mkfifo("fifo")
    with started("emulate", "--ledgers", 40, "--speed", "max", "--to", "fifo") as emulator:
        assert cli("replay", "fifo", "--speed", "max", "--to", "file").raw == b""
        assert emulator.wait() == 0
    assert Path("file").read_bytes() == encode(CHAIN)


async def test_a_server_on_a_reset_chain_is_not_taken_for_one_that_is_behind():
    await ingest(Bytes(encode(CHAIN)), "store.db")
    async with serving(Bytes(encode(CHAIN[:3]))) as address:
        assert (await ingest(open_source(address), "store.db")).ledgers == 0
    async with serving(Emulator(seed=2, ledgers=3)) as address:
        with pytest.raises(DataError, match="another chain"):
            await ingest(open_source(address), "store.db")


async def test_a_subscriber_that_waits_for_a_later_ledger_gives_up_its_place_when_it_goes():
    live = Live()
    async with serving(live, max_subscribers=1) as address:
        await live.send(encode(CHAIN[:1]))
        with trio.fail_after(60):
            for _ in range(3):
                while True:
                    async with await subscribe(address, 99) as stream:
                        if await stream.receive_some() == Network(NETWORK).encode():
                            break
                    await trio.sleep(0.01)


async def test_a_subscriber_that_only_stops_sending_still_gets_its_ledger():
    live = Live()
    async with serving(live) as address:
        await live.send(encode(CHAIN[:1]))
        stream = await subscribe(address, 3)
        await stream.send_eof()
        await trio.sleep(0.1)
        await live.send(encode(CHAIN[1:2]))
        live.sender.close()
        assert sequences(await drain(stream)) == [3]


async def test_a_server_says_in_a_record_which_ledgers_it_holds():
    live = Live()
    async with serving(live, window_bytes=1) as address:
        await live.send(encode(CHAIN[:30]))
        _, held, goodbye = await drain(await subscribe(address, 5))
    assert (held.type, bytes(held.body), goodbye.reason) == (0x484C0005, bytes([0, 0, 0, 31] * 2), 1)


async def test_a_subscriber_names_the_gap_from_that_record():
    ending = [Unknown(0x484C0005, bytes([0, 0, 0, 20, 0, 0, 0, 30])), Goodbye(1, "it holds ledgers 9 to 30")]

    async def connect():
        near, far = trio.testing.memory_stream_pair()
        await far.send_all(encode([ending]))
        return near

    with pytest.raises(GapError, match="ledgers 5 to 19 are missing"):
        await consume(Subscription("server", connect), start=5)


def test_publish_says_that_it_needs_trio():
    with pytest.raises(UsageError, match="publish runs only in trio"):
        asyncio.run(publish(Bytes(b""), "file"))
