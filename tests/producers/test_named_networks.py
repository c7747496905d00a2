"""A network's name as a source. Each name points at a stand-in on loopback."""

import gzip
import re
from pathlib import Path

import pytest

from headerlast.consumers import read
from headerlast.producers import open_source, remote, retrying
from headerlast.producers.lake.source import Lake
from headerlast.stream import DataError, UnavailableError, UsageError
from tests.producers.test_lake import upload
from tests.producers.test_pipes import following
from tests.support.building import emulated, encode, run_consume, run_ingest
from tests.support.fake_rpc import FakeRpc
from tests.support.lakes import lake_objects, lcms_of, write_lake
from tests.support.processes import free_port
from tests.support.stores import status


@pytest.fixture(autouse=True)
def nothing_public(monkeypatch):
    nobody = f"http://127.0.0.1:{free_port()}"
    monkeypatch.setattr(remote, "PUBLIC_SERVERS", dict.fromkeys(remote.PUBLIC_SERVERS, nobody))
    monkeypatch.setattr(remote, "PUBLIC_LAKE", f"s3://lakes/none?anonymous=true&endpoint={nobody}")


def chain(network, first, last):
    lcms = lcms_of(emulated(12, txs=1, network=network), network)
    return {sequence: lcms[sequence] for sequence in range(first, last + 1)}


def span(name, **bounds):
    summary = run_consume(open_source(name), workers=0, **bounds)
    return summary.first_ledger, summary.last_ledger


@pytest.mark.parametrize("name", ["testnet", "futurenet"])
def test_a_test_network_is_its_rpc_server_which_gets_no_header(name):
    with FakeRpc(chain(name, 2, 9), name) as server:
        remote.PUBLIC_SERVERS[name] = server.url
        assert span(name, end=9) == (9, 9) and span(name.title(), start=4, end=9) == (4, 9)
        run_consume(open_source(name, headers={"X-Key": "another's"}), end=9)
        with pytest.raises(DataError, match=f"wrong network: the source is {name}, not pubnet"):
            span(name, end=9, network="mainnet")
    assert {headers["x-key"] for headers in server.headers} == {None}


def test_a_name_among_several_sources_chooses_its_validators():
    Path("past").write_bytes(encode(emulated(2, txs=1, network="testnet")))
    with FakeRpc(chain("testnet", 2, 9), "testnet") as server:
        remote.PUBLIC_SERVERS["testnet"] = server.url
        with pytest.raises(UsageError, match="`signers=2` can never be met"):  # testnet's list has one organisation
            next(iter(read(open_source("past", "testnet"), trust="validators", signers=2)))


def test_the_readmes_first_program_prints_a_real_payment(ledgers, monkeypatch):
    """The lake gets its second ledger, which vouches for the first, once the program has begun at the first."""
    first, second = (
        {int(re.findall(r"\d+", path.name)[0]): gzip.decompress(path.read_bytes())}
        for path in sorted((ledgers / "pubnet").iterdir())[:2]
    )
    remote.PUBLIC_LAKE = lake = write_lake(Path("lake"), first, network="pubnet")
    fetch, printed = Lake._fetch, []

    def fetch_and_grow(self, ledger):
        write_lake(lake, second, network="pubnet")
        return fetch(self, ledger)

    def print_once(*values):
        printed.extend(values)
        raise SystemExit

    monkeypatch.setattr(Lake, "_fetch", fetch_and_grow)
    monkeypatch.setattr("headerlast.producers.lake.source._POLL_SECONDS", 0.01)
    (program,) = re.findall(r"(?s)```py\n(.*?)```", (Path(__file__).parents[2] / "README.md").read_text())
    with pytest.raises(SystemExit):
        exec(program, {"print": print_once})
    assert printed[2:] == [128722860, "native", True]


def test_a_server_of_another_network_is_refused():
    with FakeRpc(chain("futurenet", 2, 9), "futurenet") as server:
        remote.PUBLIC_SERVERS["testnet"] = server.url
        with pytest.raises(DataError, match="wrong network: the source is futurenet, not testnet"):
            span("testnet", end=9)


@pytest.fixture
def lake(s3, request):
    """What uploads ledgers to the stand-in for the public lake."""
    prefix = f"public/{request.node.originalname}"
    remote.PUBLIC_LAKE = f"s3://lakes/{prefix}?anonymous=true&endpoint={s3}"
    return lambda network, first, last: upload(s3, prefix, lake_objects(chain(network, first, last), network))


async def test_pubnet_is_the_public_lake_followed_from_its_end(lake):
    lake("pubnet", 2, 6)
    assert not open_source("mainnet").finite
    async with following("mainnet") as reached:
        await reached(6)
        lake("pubnet", 7, 8)
        await reached(8)
    assert (status("store.db").first_ledger, status("store.db").last_ledger) == (6, 8)


def test_the_public_lake_is_read_from_a_start_and_resumed(lake):
    lake("pubnet", 2, 9)
    assert run_ingest(open_source("pubnet"), "store.db", start=3, end=5, network="mainnet").ledgers == 3
    assert run_ingest(open_source("pubnet"), "store.db", end=9).ledgers == 4


@pytest.mark.slow
def test_the_public_lake_is_spread_over_workers(lake):
    lake("pubnet", 2, 9)
    assert run_consume(open_source("pubnet"), start=2, end=9, scheduler="local", workers=1).ledgers == 8


def test_a_lake_of_another_network_is_refused(lake):
    lake("testnet", 2, 4)
    with pytest.raises(DataError, match="wrong network: the source is testnet, not pubnet"):
        span("pubnet", end=4)


@pytest.mark.parametrize("name", ["testnet", "pubnet"])
def test_one_that_cant_be_reached_says_how_to_name_your_own(name, monkeypatch):
    monkeypatch.setattr(retrying, "_TRIES", 1)
    monkeypatch.setattr("headerlast.stream.buckets._RETRIES", {"max_retries": 0})
    with pytest.raises(UnavailableError, match=f"{name}: can't read .*\n.*name an RPC server or a lake of your own"):
        span(name)


def test_a_file_of_that_name_wins_and_a_path_is_never_a_network():
    Path("testnet").write_bytes(encode(emulated(3)))
    assert span("testnet") == (2, 4)
    with pytest.raises(UnavailableError, match="No such file"):
        open_source(Path("futurenet"))
