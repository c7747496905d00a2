"""Opens lakes and RPC servers: by an address, which may not say which of the two it is, or by a network's name."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from headerlast.producers.lake.layout import CONFIG_KEY
from headerlast.producers.lake.objects import ListedObjects, WebObjects
from headerlast.producers.lake.source import Lake
from headerlast.producers.rpc import Rpc
from headerlast.stream.errors import HeaderlastError, UnavailableError
from headerlast.stream.networks import PASSPHRASES
from headerlast.stream.source import Request, Seekable, Send, Source, Wrapper
from headerlast.stream.wire.records import Network

# As developers.stellar.org lists them. The lake's options keep out whatever the environment sets for other buckets.
PUBLIC_SERVERS = {"testnet": "https://soroban-testnet.stellar.org", "futurenet": "https://rpc-futurenet.stellar.org"}
PUBLIC_LAKE = (
    "s3://aws-public-blockchain/v1.1/stellar/ledgers/pubnet"
    "?region=us-east-2&endpoint=https://s3.us-east-2.amazonaws.com&anonymous=true"
)


def open_lake(location: str | Path, *, follow: bool, patient: bool) -> Lake:
    return Lake(ListedObjects(location, patient), follow=follow, patient=patient)


def open_url(url: str, headers: Mapping[str, str], *, follow: bool, patient: bool) -> Source:
    objects = WebObjects(url, headers, patient)
    lake = Lake(objects, follow=follow, patient=patient)
    return lake if objects.surely_a_lake else _RpcOrLake(Rpc(url, headers), lake)


def open_network(network: str, *, follow: bool, patient: bool) -> Source:
    """A user's headers are meant for other servers, so these get none."""
    if network in PUBLIC_SERVERS:
        return _Public(Rpc(PUBLIC_SERVERS[network], {}), network)
    lake = Lake(ListedObjects(PUBLIC_LAKE, patient), follow=follow, patient=patient, from_end=True)
    return _PublicLake(lake, network)


class _RpcOrLake(Wrapper):
    """RPC is tried first, so that such a server gets no request that it has no use for."""

    def __init__(self, rpc: Rpc, lake: Lake) -> None:
        super().__init__(rpc)
        self._rpc, self._lake = rpc, lake

    async def produce(self, request: Request, send: Send) -> None:
        if self.source is self._rpc:
            try:
                return await self._rpc.produce(request, send)
            except UnavailableError as error:
                if self._rpc.client.retries.answered:
                    raise
                try:
                    await self._lake.open()
                except HeaderlastError:
                    hint = f"If it is a lake, end the URL with /{CONFIG_KEY} to see why that fails."
                    raise type(error)(error.message, hint=error.hint and f"{error.hint}\n{hint}") from None
            self.source = self._lake
        return await self._lake.produce(request, send)


class _Public(Wrapper):
    """The source that a network's name stands for."""

    def __init__(self, source: Source, network: str) -> None:
        super().__init__(source)
        self._network, self.named_network = network, PASSPHRASES[network]

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except UnavailableError as error:
            if self.last_ledger:  # it was reached, and the failure may be the reader's own
                raise
            hint = (
                f"In place of {self._network}, name an RPC server or a lake of your own, as in https://rpc.example.org"
            )
            raise type(error)(f"{self._network}: {error.message}", hint=hint) from None

    async def produce(self, request: Request, send: Send) -> None:
        # A reader refuses a second NETWORK that differs from the first, and checks the ledgers against it.
        await send([Network(PASSPHRASES[self._network])])
        with self._explained():
            await self.source.produce(request, send)


class _PublicLake(_Public, Seekable):
    source: Lake

    async def span(self, request: Request) -> range:
        with self._explained():
            ledgers = await self.source.span(request)
        self.stride = self.source.stride
        return ledgers

    async def close_time(self, ledger: int) -> int:
        with self._explained():
            return await self.source.close_time(ledger)
