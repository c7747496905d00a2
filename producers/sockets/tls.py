"""TLS for the record stream. Certificates are always checked."""

import contextlib
import os
import ssl
from collections.abc import Iterator
from typing import Any, cast

import trio

from headerlast.stream.errors import UsageError
from headerlast.stream.transport import Endpoint

File = str | os.PathLike[str] | None


@contextlib.contextmanager
def _loading(*files: File) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        names = " and ".join(os.fspath(file) for file in files if file)
        hint = "Certificates and keys are PEM files, and the key must be the certificate's."
        raise UsageError(f"can't use {names} for TLS: {error.strerror or error}", hint=hint) from None


def _context(purpose: ssl.Purpose, ca: File, cert: File, key: File) -> ssl.SSLContext:
    def no_password() -> str:
        raise UsageError(f"the key in {key or cert} is encrypted", hint="Decrypt it: openssl pkey -in KEY -out PLAIN")

    with _loading(ca):
        context = ssl.create_default_context(purpose, cafile=ca)
    if cert:
        with _loading(cert, key):
            context.load_cert_chain(cert, key, no_password)
    elif key:
        raise UsageError("`tls_key=` needs `tls_cert=`")
    return context


def client_context(ca: File, cert: File, key: File) -> ssl.SSLContext:
    """With no `ca`, the system's authorities vouch for the server."""
    return _context(ssl.Purpose.SERVER_AUTH, ca, cert, key)


def server_context(client_ca: File, cert: File, key: File) -> ssl.SSLContext:
    """With a `client_ca`, only subscribers with a certificate of that authority get in."""
    if not cert:
        raise UsageError("a tls:// server needs a certificate", hint="Pass `tls_cert=` and `tls_key=`.")
    context = _context(ssl.Purpose.CLIENT_AUTH, client_ca, cert, key)
    context.verify_mode = ssl.CERT_REQUIRED if client_ca else ssl.CERT_NONE
    return context


async def connect(endpoint: Endpoint, context: ssl.SSLContext) -> trio.abc.Stream:
    # A stream says GOODBYE at its end, so it needs no closing handshake to show that it is whole.
    return trio.SSLStream(await endpoint.connect(), context, server_hostname=endpoint.host, https_compatible=True)


class ServerEnd:
    """The server's end of one connection. trio drops the alert that tells a refused peer why, so this keeps it."""

    def __init__(self, transport: trio.abc.Stream, context: ssl.SSLContext) -> None:
        self._transport, self._context = transport, context
        self.stream = trio.SSLStream(transport, cast(ssl.SSLContext, self), server_side=True, https_compatible=True)

    def wrap_bio(self, incoming: ssl.MemoryBIO, outgoing: ssl.MemoryBIO, **options: Any) -> ssl.SSLObject:
        self._outgoing = outgoing
        return self._context.wrap_bio(incoming, outgoing, **options)

    async def handshake(self) -> None:
        try:
            await self.stream.do_handshake()
        except trio.BrokenResourceError:
            await self._transport.send_all(self._outgoing.read())
            while await self._transport.receive_some():  # closing on unread bytes would reset the alert away
                pass
            raise
