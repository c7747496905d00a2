"""Which Hosts are answered, and who is shown customers' names."""

import socket

import pytest
from aiohttp.test_utils import make_mocked_request

from headerlast.consumers import Meter
from headerlast.consumers.api.access import Access, parse_host
from headerlast.stream import UsageError
from tests.support.building import T0, Ledgers, address, reading, run_ingest
from tests.support.processes import listening
from tests.support.serving import drained, http, request, sent, served

NAMING = ["/volume", "/volume?by=day", "/meter/readings", f"/search?q={address('a')}"]
NAMING += [f"/{view}/readings?device={address('a')}" for view in ("device", "csv")]


@pytest.fixture
def store():
    """The device has changed hands, so it has a former customer too."""
    chain = Ledgers()
    for time, name in ((T0, "Zelda Former"), (T0 + 100_000, "Zelda Present")):
        meter = Meter("readings", devices=(address("a"),), customers=((address("a"), name),))
        chain.close(time, reading("a", time, 5)).close(time + 90_000, reading("a", time + 90_000, 5))
        run_ingest(chain.source(), "store.db", meters=[meter])
    return "store.db"


def test_on_loopback_every_route_answers_only_to_its_own_names(store):
    with served(store, hosts=(parse_host("Meters.Example:443"),)) as url:
        for host in ("localhost", "LOCALHOST.:9", "127.0.0.1:1", "[::1]", "[::1]:80", "meters.example:8443"):
            assert http.get(f"{url}/status", headers={"Host": host}).status_code == 200, host
        for host in ("other.example", "localhost.example", "127.0.0.1.example", "a.meters.example", "0.0.0.0", ""):
            replies = [http.get(url + path, headers={"Host": host}) for path in (*NAMING, "/health", "/stream/ledgers")]
            replies.append(http.post(url, json=request("getHealth"), headers={"Host": host}))
            assert {(one.status_code, "--allow-host" in one.text) for one in replies} == {(421, True)}, host
    with pytest.raises(UsageError, match="not a host's name"):
        parse_host("https://meters.example/")


@pytest.mark.parametrize("told", [False, True])
def test_customers_are_shown_only_to_local_users_unless_told(store, told):
    others = {"Host": "meters.example"}, {"X-Forwarded-For": "192.0.2.1"}, {"Origin": "https://app.example"}
    with served(store, hosts=("meters.example",), origins=("*",), customers=told) as url:
        for path in NAMING:
            assert "Zelda" in http.get(url + path).text, path
            for reply in (http.get(url + path, headers=headers) for headers in others):
                assert (reply.status_code, "Zelda" in reply.text) == (200, told), path
            assert (b"Zelda" in drained(sent(url, path, headers="Host: 127.0.0.1\r\n"))) == told, path


@pytest.mark.parametrize(
    ("hosts", "told", "answered"),
    [((), False, "own named other address"), ((), True, "own address"), (("named",), False, "own named address")],
)
def test_another_address_hides_customers_or_checks_the_host(hosts, told, answered):
    requests = {
        name: make_mocked_request("GET", "/", {"Host": name.replace("address", "127.0.0.1")})
        for name in ("own", "named", "other", "address")
    }
    with socket.socket() as everywhere:  # it is not bound, so its address is 0.0.0.0
        access = Access([everywhere], "own", hosts, told)
    assert [name for name, one in requests.items() if access.answers(one)] == answered.split()
    assert {access.shows_customers(one) for one in requests.values()} == {told}


def test_the_flags_reach_the_server(store):
    with listening("serve", "--db", store, "--listen", 0, "--allow-host", "a.example", "--show-customers") as (_, url):
        assert "Zelda" in http.get(f"{url}/volume", headers={"Host": "a.example"}).text
        assert http.get(f"{url}/volume", headers={"Host": "b.example"}).status_code == 421
