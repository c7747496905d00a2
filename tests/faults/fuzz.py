"""Fuzzes the parsers that headerlast has of its own. Any input must give a result or one of its errors.

    pip install atheris
    python -m tests.faults.fuzz walker|framing|detection|handshake [--seconds 600] [--asan]

`--asan` builds the walker with AddressSanitizer and coverage, which needs clang. A finding is saved as a
`crash-*` file: add it to test_fuzz.py.
"""

import argparse
import base64
import contextlib
import gzip
import importlib.util
import io
import json
import logging
import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

WALKER = "headerlast.stream.xdr.walker"


def targets():
    """Each target, and inputs to start from. Imports wait until the fuzzer can instrument them."""
    import trio
    import trio.testing

    from headerlast.consumers import Consumer, Meter, consume
    from headerlast.consumers.metering.extract.extraction import MeterExtractor
    from headerlast.producers.files.content import read_content
    from headerlast.producers.files.reader import Reader
    from headerlast.producers.sockets.backlog import Backlog
    from headerlast.producers.sockets.server import Server
    from headerlast.producers.sockets.subscription import Subscription
    from headerlast.stream import Goodbye, HeaderlastError, Open, Request, Subscribe, TxBatch, TxRun, Unknown
    from headerlast.stream.compression import zstd
    from headerlast.stream.lcm.from_lcm import LCM, Lcm, LcmConverter
    from headerlast.stream.lcm.to_lcm import mark, to_lcm
    from headerlast.stream.xdr.pack import opaque, u32
    from headerlast.stream.xdr.scval import VALUE, to_python
    from headerlast.stream.xdr.walker import strkey
    from tests.support.building import NETWORK, Bytes, emulated, encode, txs

    ledgers = emulated(20, txs=2)
    chosen = [ledgers[0], ledgers[5], ledgers[15], ledgers[18], *emulated(1, workload="transfers", txs=1)]
    lcms = [to_lcm([TxRun.join([r.encode()]) if r in txs(ledger) else r for r in ledger], NETWORK) for ledger in chosen]
    own = Meter(
        "own",
        topics=("transfer",),
        device="topics[3]",
        value="data.a[0]",
        timestamp="data",
        source="topics[1]",
    )
    extractor = MeterExtractor({1: Meter("readings"), 2: Meter("transfers"), 3: own})
    ours = contextlib.suppress(HeaderlastError)

    class Reading(Consumer):
        def transactions(self, batch):
            extractor.extract(batch.columns)
            for tx in batch:
                list(tx.events())

    def walker(data):
        with ours:
            LCM.parts(data)
        with ours:
            to_python(data[: VALUE.end(data)])
        with ours:
            run = TxRun.join([u32(1) + opaque(data + bytes(-len(data) % 4))])
            Reading().transactions(TxBatch(run, Open(2, bytes(32), 0, 25, 1), 0, NETWORK))
        strkey(48, data[:61])

    def framing(data):
        with ours:
            trio.run(lambda: consume(Bytes(data, 1 + len(data) % 997), Reading(), network=NETWORK, workers=0))

    def detection(data):
        converter = LcmConverter(NETWORK)
        with ours:
            for item in read_content(Reader(io.BytesIO(data).read)):
                if isinstance(item, Lcm):
                    records = [record for record in converter.feed(item) if record.NAME != "NETWORK"]
                    assert to_lcm(records, NETWORK) == item._xdr

    async def talk(data):
        """The input as what a subscriber sends to a server, and as what a server sends to a subscriber."""
        server = Server(Backlog(10**6, keep_all=False))
        await server.feed(Bytes(encode(ledgers[:2])), Request())
        near, far = trio.testing.memory_stream_pair()
        await far.send_all(data)
        await server.handle(near)
        assert server.subscribers == server._handshakes == 0
        replies = [data, Goodbye(0).encode()]

        async def connect():
            near, far = trio.testing.memory_stream_pair()
            await far.send_all(replies.pop(0))
            await far.send_eof()
            return near

        with ours:
            await consume(Subscription("peer", connect), network=NETWORK, workers=0)

    def handshake(data):
        trio.run(talk, data, clock=trio.testing.MockClock(autojump_threshold=0))

    streams = [encode([ledger, [Unknown(77, b"abc")]]) for ledger in chosen] + [
        encode(ledgers[:2]) + Goodbye(0).encode()
    ]
    reply = json.dumps({"result": {"ledgers": [{"metadataXdr": base64.b64encode(lcms[2]).decode()}]}}).encode()
    forms = [
        mark(lcms[0]),
        gzip.compress(lcms[0]),
        zstd.compress(u32(2) * 2 + u32(1) + lcms[0]),
        u32(2) * 2 + u32(1) + lcms[0],
    ]
    forms += [
        reply,
        base64.encodebytes(lcms[2]),
        base64.b64encode(lcms[2]).decode().encode("utf-16"),
        streams[0],
    ]
    goodbyes = [encode(ledgers[:1]) + Goodbye(reason, "ledgers 5 to 9").encode() for reason in range(5)]
    return {
        "walker": (
            walker,
            lcms + [tx.encode()[8:] for ledger in chosen for tx in txs(ledger)] + [u32(16) + u32(1) * 3],
        ),
        "framing": (framing, streams),
        "detection": (detection, lcms + forms),
        "handshake": (
            handshake,
            [Subscribe(first).encode() for first in (0, 1, 3, 99, 2**32 - 1)] + goodbyes,
        ),
    }


def run_under_asan(folder):
    import atheris

    source, built = Path(__file__).parents[2] / "stream/xdr/walker.pyx", folder / "_walker.so"
    subprocess.run(
        [sys.executable, "-m", "cython", "--module-name", WALKER, source, "-o", folder / "_walker.c"],
        check=True,
    )
    flags = [
        "-shared",
        "-fPIC",
        "-O1",
        "-g",
        "-fsanitize=address,fuzzer-no-link",
        f"-I{sysconfig.get_path('include')}",
    ]
    subprocess.run(["clang", *flags, folder / "_walker.c", "-o", built], check=True)
    environment = {
        "LD_PRELOAD": f"{atheris.path()}/asan_with_fuzzer.so",
        "ASAN_OPTIONS": "detect_leaks=0",
        "PYTHONMALLOC": "malloc",
    }
    arguments = [argument for argument in sys.argv[1:] if argument != "--asan"]
    return subprocess.call(
        [sys.executable, "-m", __spec__.name, *arguments, "--walker", built], env=os.environ | environment
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("target", choices=["walker", "framing", "detection", "handshake"])
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--asan", action="store_true")
    parser.add_argument("--walker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    import atheris

    with tempfile.TemporaryDirectory() as name:
        if options.asan:
            sys.exit(run_under_asan(Path(name)))
        if options.walker:
            spec = importlib.util.spec_from_file_location(WALKER, options.walker)
            sys.modules[WALKER] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules[WALKER])
        with atheris.instrument_imports(include=["headerlast"], enable_loader_override=False):
            target, seeds = targets()[options.target]
        logging.disable()
        for index, seed in enumerate(seeds):
            Path(name, str(index)).write_bytes(seed)
        atheris.Setup(
            [sys.argv[0], name, f"-max_total_time={options.seconds}", "-timeout=20", "-max_len=16384"], target
        )
        atheris.Fuzz()


if __name__ == "__main__":
    main()
