import signal
from pathlib import Path

import pytest
import trio
import trustme

from headerlast.consumers import consume
from headerlast.producers import open_source, publish
from headerlast.stream import UnavailableError, UsageError
from tests.producers.test_sockets import CHAIN, serving
from tests.support.building import Bytes, encode
from tests.support.processes import cli, listening

SOURCE = Bytes(encode(CHAIN[:5]))


@pytest.fixture(autouse=True)
def certificates(in_scratch_folder):
    ours, theirs = trustme.CA(), trustme.CA()
    ours.cert_pem.write_to_path("ca.pem")
    theirs.cert_pem.write_to_path("other-ca.pem")
    for name, authority, host in [
        ("server", ours, "127.0.0.1"),
        ("misnamed", ours, "feed.example.org"),
        ("client", ours, "client.example.org"),
        ("stranger", theirs, "client.example.org"),
    ]:
        issued = authority.issue_cert(host)
        issued.private_key_and_cert_chain_pem.write_to_path(f"{name}.pem")
        issued.cert_chain_pems[0].write_to_path(f"{name}.crt")
        issued.private_key_pem.write_to_path(f"{name}.key")


async def read(address, **options):
    with trio.fail_after(60):
        return (await consume(open_source(address, **options), workers=0)).ledgers


async def test_a_servers_certificate_is_checked():
    async with serving(SOURCE, "tls://0", tls_cert="server.pem") as address:
        assert address.startswith("tls://127.0.0.1:")
        for authority in (None, "other-ca.pem"):
            with pytest.raises(UnavailableError, match="certificate is refused(.|\n)*tls_ca="):
                await read(address, tls_ca=authority)
        assert await read(address, tls_ca="ca.pem") == 5
    async with serving(SOURCE, "tls://0", tls_cert="misnamed.pem") as address:
        with pytest.raises(UnavailableError, match="certificate is refused.*mismatch"):
            await read(address, tls_ca="ca.pem")


async def test_a_server_may_ask_for_certificates_and_a_refused_subscriber_hears_why():
    async with serving(SOURCE, "tls://0", tls_cert="server.pem", tls_client_ca="ca.pem") as address:
        for certificate in (None, "stranger.pem"):
            with pytest.raises(UnavailableError, match="refuses this subscriber(.|\n)*tls_cert="):
                await read(address, tls_ca="ca.pem", tls_cert=certificate)
        assert await read(address, tls_ca="ca.pem", tls_cert="client.crt", tls_key="client.key") == 5


async def test_a_wrong_scheme_is_pointed_out(caplog, monkeypatch):
    monkeypatch.setattr("headerlast.producers.sockets.server.HANDSHAKE_SECONDS", 0.1)
    async with serving(SOURCE, "tls://0", tls_cert="server.pem") as secure, serving(SOURCE) as plain:
        for address in (secure.replace("tls", "tcp"), plain.replace("tcp", "tls")):
            caplog.clear()
            async with trio.open_nursery() as nursery:
                nursery.start_soon(read, address)
                while "trying again" not in caplog.text:
                    await trio.sleep(0.005)
                nursery.cancel_scope.cancel()
            assert "check that both ends use tls://, or neither" in caplog.text


@pytest.mark.parametrize(
    ("target", "options", "cause"),
    [
        ("tls://0", {}, "needs a certificate"),
        ("tls://0", {"tls_cert": "absent.pem"}, "can't use absent.pem"),
        ("tls://0", {"tls_cert": "server.crt", "tls_key": "client.key"}, "must be the certificate's"),
        ("tcp://0", {"tls_client_ca": "ca.pem"}, "guards only a tls:// target"),
        ("tcp://0", {"tls_cert": "server.pem"}, "guards only a tls:// target"),
    ],
)
async def test_files_that_cant_serve_are_refused_at_once(target, options, cause):
    with pytest.raises(UsageError, match=cause):
        await publish(SOURCE, target, **options)


def test_an_authority_for_a_socket_without_tls_is_refused():
    with pytest.raises(UsageError, match="not encrypted"):
        open_source("tcp://127.0.0.1:1", tls_ca="ca.pem")


@pytest.mark.slow
def test_the_commands_speak_tls_with_files_saved_on_windows():
    for name in ("ca.pem", "client.pem"):
        Path(name).write_text(Path(name).read_text(), encoding="utf-8-sig", newline="\r\n")
    flags = "--tls-cert", "server.crt", "--tls-key", "server.key", "--tls-client-ca", "ca.pem"
    with listening("emulate", "--ledgers", 5, "--speed", "max", "--to", "tls://0", *flags) as (server, address):
        assert "verified 5 ledgers" in cli("verify", address, "--tls-ca", "ca.pem", "--tls-cert", "client.pem").stdout
        server.send_signal(signal.SIGTERM)
        assert server.wait() == 0
