"""A key goes only to the server that it was meant for."""

import pickle

import click
import pytest
from click.testing import CliRunner

from headerlast.cli.sources import with_source
from headerlast.producers import open_source
from headerlast.producers.sources import assign_headers
from headerlast.stream import UsageError
from tests.producers.test_lake import LAKE, part
from tests.producers.test_lake_kinds import web
from tests.support.building import run_consume
from tests.support.fake_rpc import FakeRpc
from tests.support.lakes import write_lake


@pytest.fixture
def servers():
    """A lake's URL and an RPC server's, and what gives the keys that each has been sent."""
    write_lake(LAKE, part(2, 9))
    with web() as (url, seen), FakeRpc(part(10, 12)) as rpc:
        yield f"{url}/lake", rpc.url, lambda: ({h["x-key"] for _, h in seen}, {h["x-key"] for h in rpc.headers})


def host(url):
    return url.split("/")[2]


def test_with_several_servers_a_header_must_name_its_own(servers):
    lake, rpc, keys = servers
    for names, fill_from in (([lake, rpc], ()), ([rpc], lake), (["-"], [lake, rpc])):
        for name in ("X-Key", "X-Key@127.0.0.1"):
            with pytest.raises(UsageError, match="must name its host") as raised:
                open_source(*names, fill_from=fill_from, headers={name: "SECRET"})
            assert "SECRET" not in str(raised.value)
    assert run_consume(open_source(lake, rpc, headers={f"X-Key@{host(rpc)}": "rpc's"}), end=12).ledgers == 11
    assert keys() == ({None}, {"rpc's"})


def test_a_host_is_matched_whole_in_any_case_and_with_its_port_if_given():
    urls = ["https://a.test/1", " HTTPS://A.test:443/2", "https://b.a.test", "http://[::1]:8", "http://[::1]:9"]
    headers = {"A@A.TEST": "1", "B@b.a.test:443": "2", "C@[::1]:9": "3", "D@test": "4", "E@a.test:80": "5"}
    assert list(assign_headers(headers, urls).values()) == [{"A": "1"}, {"A": "1"}, {"B": "2"}, {}, {"C": "3"}]
    assert assign_headers({"A@a.test": "own", "A": "any"}, urls[:2]) == {url: {"A": "own"} for url in urls[:2]}


def test_what_a_worker_is_sent_holds_only_its_lakes_keys(monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "SECRET")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "SECRET")
    headers = {"X-Key@127.0.0.1:1": "for the lake", "X-Key@127.0.0.1:2": "SECRET"}
    sent = pickle.dumps(open_source("http://127.0.0.1:1/.config.json", headers=headers))
    assert b"for the lake" in sent and b"SECRET" not in sent
    assert b"SECRET" not in pickle.dumps(open_source("s3://lakes?endpoint=http://127.0.0.1:1"))


@click.command()
@with_source
def read(source, **bounds):
    run_consume(source, end=12)


def test_a_key_in_the_environment_does_not_follow_a_command_to_another_server(servers):
    lake, rpc, keys = servers
    for variable in ("HEADERLAST_SOURCE", "HEADERLAST_FILL_FROM"):
        with pytest.raises(UsageError, match="must name its host"):
            CliRunner(env={variable: rpc, "HEADERLAST_HEADER": "X-Key: a"}, catch_exceptions=False).invoke(read, [lake])
    named = {"HEADERLAST_SOURCE": rpc, "HEADERLAST_HEADER": f"X-Key@{host(rpc)}: 1:2"}
    for arguments in ([], [lake]):
        assert CliRunner(env=named, catch_exceptions=False).invoke(read, arguments).exit_code == 0
    assert keys() == ({None}, {"1:2"})
