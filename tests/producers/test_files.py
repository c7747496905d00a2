import base64
import gzip
import json
import os
import signal
import struct
from datetime import UTC, datetime
from pathlib import Path

import pytest

from headerlast.producers import open_source
from headerlast.stream import DataError, GapError, UsageError
from headerlast.stream.compression import zstd
from headerlast.stream.lcm.to_lcm import history_entry, mark
from tests.support.building import T0, Bytes, Ledgers, emulated, encode, run_consume, run_ingest
from tests.support.lakes import batch, lcms_of, write_lake
from tests.support.processes import await_line, cli, json_lines, started
from tests.support.stores import contents

CHAIN = emulated(6)
LCMS = lcms_of(CHAIN)
LAST_HASH = CHAIN[-1][-1].header.hash
MARKED = b"".join(map(mark, LCMS.values()))
LINES = [base64.b64encode(lcm).decode() for lcm in LCMS.values()]
PAGE = {"ledgers": [{"sequence": 0, "metadataXdr": line} for line in LINES], "cursor": "7"}
FORMS = {
    "records": encode(CHAIN),
    "concatenated records": encode(CHAIN[:4]) + encode(CHAIN[3:]),
    "marked": MARKED,
    "marked in fragments": mark(LCMS[2])
    + struct.pack(">I", 100)
    + LCMS[3][:100]
    + mark(LCMS[3][100:])
    + MARKED[8 + len(LCMS[2]) + len(LCMS[3]) :],
    "bare": b"".join(LCMS.values()),
    "batch": batch(LCMS),
    "batches": b"".join(batch({sequence: lcm}) for sequence, lcm in LCMS.items()),
    "base64": "\n".join([*LINES, ""]).encode(),
    "base64 without a final newline": "\n".join(LINES).encode(),
    "base64 from Windows": "\r\n".join(["", *LINES[:2], " ", "", *LINES[2:], "", ""]).encode("utf-8-sig"),
    "base64 from PowerShell": "\r\n".join(LINES).encode("utf-16"),
    "base64 from jq": "\n".join(f'"{line}"' for line in LINES).encode(),
    "wrapped base64": b"".join(map(base64.encodebytes, LCMS.values())),
    "getLedgers reply": json.dumps({"jsonrpc": "2.0", "id": 1, "result": PAGE}).encode(),
    "getLedgers result, indented": json.dumps(PAGE, indent=2).replace("\n", "\r\n").encode("utf-8-sig"),
}
PACKINGS = {
    "plain": lambda data: data,
    "gzip members": lambda data: gzip.compress(data[:1001], 1) + gzip.compress(data[1001:], 1),
    "zstd frames": lambda data: zstd.compress(data[:1001]) + zstd.compress(data[1001:]),
}


def verify(data, **options):
    Path("input.txt").write_bytes(data)
    return run_consume(open_source("input.txt"), **options)


@pytest.mark.parametrize("packing", PACKINGS)
@pytest.mark.parametrize("form", FORMS)
def test_content_decides_the_form(form, packing):
    summary = verify(PACKINGS[packing](FORMS[form]))
    assert (summary.ledgers, summary.last_hash) == (6, LAST_HASH)


@pytest.mark.parametrize("packing", PACKINGS)
@pytest.mark.parametrize("form", ["records", "marked", "bare", "batch", "base64 without a final newline"])
def test_a_file_that_is_cut_short_says_so(form, packing):
    with pytest.raises(DataError, match=r"input\.txt: .*cut short"):
        verify(PACKINGS[packing](FORMS[form])[:-7])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "it is empty"),
        (b"\r\n\r\n", "empty but for blank lines"),
        (b"Dear reader,\nthese are no ledgers.\n", "it is a text file"),
        (b"HLS playlist\n", "it is a text file"),
        (b"\x89PNG\r\n\x1a\n" + bytes(50), "binary file"),
        (b"PK\x03\x04" + bytes(50), "binary file"),
        (gzip.compress(mark(history_entry(CHAIN[0][-1]))), "history-archive file of ledger headers"),
        (
            gzip.compress(mark(struct.pack(">I32sII", 63, bytes(32), 0, 0))),
            "history-archive file of transactions",
        ),
        (gzip.compress(mark(struct.pack(">III", 63, 0, 0))), "history-archive file of results"),
        (
            b'{"error": {"code": -32600, "message": "start ledger must be"}}',
            "error reply: 'start ledger must be'",
        ),
        (b'{"name": "x"}', "JSON, but not a getLedgers reply"),
        (f"{LINES[0]}\nnot base64!!!\n".encode(), "line 2 is not base64"),
        (
            mark(b"\0\0\0\3" + LCMS[2][4:]),
            "3 is not a known LedgerCloseMeta version(.|\n)*upgrade stellar-sdk",
        ),
        (b"\0\0\0\3" + LCMS[2][4:], "upgrade stellar-sdk"),
        (gzip.compress(MARKED)[:-8] + bytes(8), "compression is damaged"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_other_files_are_refused_as_what_they_are(data, cause):
    with pytest.raises(DataError, match=cause):
        verify(data)


def test_a_folder_is_read_in_ledger_order_past_strays_and_overlaps(caplog):
    folder = Path("folder")
    (folder / "inner").mkdir(parents=True)
    (folder / "a.gz").write_bytes(gzip.compress(batch({sequence: LCMS[sequence] for sequence in (5, 6, 7)})))
    (folder / "b").write_bytes(encode(CHAIN[1:5]))
    (folder / "inner/z.txt").write_text(LINES[0])
    for name, data in {
        "README.md": b"# Ledgers",
        ".DS_Store": b"\0\0\0\1Bud1",
        "empty": b"",
        "Thumbs.db": b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1",
    }.items():
        (folder / name).write_bytes(data)
    summary = run_consume(open_source(folder))
    assert (summary.ledgers, summary.skipped, summary.last_hash) == (6, 2, LAST_HASH)
    assert "skipping folder/README.md: it is a text file" in caplog.text
    (folder / "damaged").write_bytes(mark(LCMS[2])[:-1])
    with pytest.raises(DataError, match="damaged: it is cut short"):
        run_consume(open_source(folder))


def test_a_saved_reply_of_get_latest_ledger_is_read():
    result = {"id": "0" * 64, "sequence": 7, "headerXdr": "AAAA", "metadataXdr": LINES[-1]}
    for saved in (result, {"jsonrpc": "2.0", "id": 1, "result": result}):
        assert verify(json.dumps(saved).encode()).last_hash == LAST_HASH


def test_cores_folder_of_debug_meta_is_read_past_the_tx_set_beside_it(caplog):
    folder = Path("meta-debug")
    folder.mkdir()
    (folder / "meta-debug-00000002-aa.xdr.gz").write_bytes(gzip.compress(mark(LCMS[2])))
    (folder / "meta-debug-00000003-bb.xdr").write_bytes(MARKED[len(mark(LCMS[2])) :])
    # A StoredDebugTransactionSet: an empty tx set, its ledger, and the value that SCP agreed on.
    tx_set = struct.pack(">I32sI", 0, LAST_HASH, 0) + struct.pack(">I32sQII", 8, LAST_HASH, 1, 0, 0)
    (folder / "debug-tx-set.xdr").write_bytes(mark(tx_set))
    assert run_consume(open_source(folder)).ledgers == 6
    assert "debug-tx-set.xdr: it is the tx set that core keeps" in caplog.text


def test_overlapping_files_of_two_chains_are_refused():
    Path("a").write_bytes(encode(CHAIN[:3]))
    Path("b").write_bytes(encode(emulated(6, seed=2)[2:]))
    with pytest.raises(DataError, match="ledger 4 fails the chain check: its hash differs"):
        run_consume(open_source("b", "a"))


def test_verify_does_not_pass_a_ledger_from_before_its_first():
    with pytest.raises(DataError, match="ledger 2 fails the chain check: it follows ledger 4"):
        verify(encode([CHAIN[1], CHAIN[2], CHAIN[0]]))


def test_the_network_is_worked_out_from_the_first_transaction():
    empty, full = list(lcms_of(emulated(17)[15:]).values())
    assert verify(mark(empty) + mark(full)).ledgers == 2
    with pytest.raises(UsageError, match="no transaction to tell their network by"):
        verify(empty)
    assert verify(empty, network="standalone").ledgers == 1
    Path("later").write_bytes(encode(emulated(17)[16:]))
    assert run_consume(open_source("later", "input.txt")).ledgers == 2


def test_ledgers_and_dates_bound_a_source():
    Path("chain").write_bytes(MARKED)
    for start, end in [(3, 5), ("2026-01-01T00:00:01", "2026-01-01T00:00:20")]:
        (row,) = json_lines(cli("verify", "chain", "--start", start, "--end", end, "--json").stdout)
        assert (row["first_ledger"], row["last_ledger"]) == (3, 5)
    assert "ledgers 2 to 3 are missing" in cli("verify", "-", "--start", 2, stdin=encode(CHAIN[2:]), expect=3).stderr


def test_cores_pipe_through_restarts_gives_the_same_store(pubnet_lcms, pubnet_contents):
    marked = list(map(mark, pubnet_lcms.values()))
    os.mkfifo("meta.pipe")
    with started("ingest", "meta.pipe", "--follow", "--meter", "transfers", "--json") as ingest:
        # Core dies while it writes its sixth ledger, and comes back three ledgers earlier.
        for data in (b"".join(marked[:5]) + marked[5][:70_000], b"".join(marked[2:])):
            Path("meta.pipe").write_bytes(data)
            await_line(ingest.stderr, "waiting for the next")
        assert [json.loads(ingest.stdout.readline())["ledger"] for _ in marked] == list(pubnet_lcms)
        ingest.send_signal(signal.SIGTERM)
        assert ingest.wait() == 0
        assert b"skipped 3 ledgers" in ingest.stderr.read()
    assert contents("headerlast.db") == pubnet_contents


def test_core_that_restarts_after_the_tip_leaves_a_gap():
    run_ingest(Bytes(encode(CHAIN[:2])), "headerlast.db")
    done = cli("ingest", "-", stdin=mark(LCMS[7]), expect=3)
    assert "ledgers 4 to 6 are missing" in done.stderr


def test_a_store_in_a_source_folder_keeps_its_locks():
    Path("chain").write_bytes(encode(CHAIN[:3]))
    os.mkfifo("meta.pipe")
    with started("ingest", ".", "meta.pipe", "--json") as ingest:
        assert [json.loads(ingest.stdout.readline())["ledger"] for _ in range(3)] == [2, 3, 4]
        cli("status")  # with no lock in its way, it would take itself for the last user and delete the WAL
        Path("meta.pipe").write_bytes(encode(CHAIN[3:]))
        assert ingest.wait() == 0
    assert contents("headerlast.db")["status"].last_ledger == 7


def test_an_unnamed_pipe_is_not_followed_past_its_writer():
    assert "verified 6 ledgers" in cli("verify", "/dev/stdin", "--follow", stdin=MARKED).stdout


@pytest.mark.parametrize("kind", ["files", "lake", "store", "filled"])
def test_a_time_that_the_source_does_not_reach_back_to_is_a_gap(kind):
    chain = Ledgers()
    for hour in range(5):
        chain.close(T0 + 3600 * hour)
    Path("whole").write_bytes(encode(chain.ledgers))
    Path("files").write_bytes(encode(chain.ledgers[2:]))
    Path("first").write_bytes(encode(chain.ledgers[:1]))
    write_lake(Path("lake"), lcms_of(chain.ledgers[2:]))
    run_ingest(open_source("files"), "store")

    def count(minutes, fill_from=None):
        if kind == "filled":
            source = open_source("files", fill_from=fill_from or "first")
        else:
            source = open_source(kind, fill_from=fill_from)
        return run_consume(source, start=datetime.fromtimestamp(T0 + 60 * minutes, UTC)).ledgers

    with pytest.raises(GapError, match="no ledger from .* until ledger"):
        count(30)
    assert (count(30, "whole"), count(120), count(150)) == (4, 3, 2)


def test_a_start_before_the_chain_began_is_none_and_a_converted_gap_is_pointed_out():
    done = cli("convert", "-", "--start", "2025-12", stdin=encode([CHAIN[0], CHAIN[3]]))
    assert "no ledger from" not in done.stderr
    assert "a gap: ledger 5 follows ledger 2" in done.stderr
    assert cli("convert", "-", "--start", "2026-01-01T00:00:02", stdin=MARKED).stderr == ""
