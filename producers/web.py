"""An `http://` or `https://` source, which turns out to be an RPC server or a lake when it is first read."""

from collections.abc import Mapping

from headerlast.producers.lake.layout import CONFIG_KEY
from headerlast.producers.lake.source import Lake
from headerlast.producers.lake.web import WebObjects
from headerlast.producers.rpc.source import Rpc
from headerlast.producers.urls import Address
from headerlast.stream.errors import HeaderlastError, UnavailableError
from headerlast.stream.source import Request, Send, Source, Wrapper


def open_url(url: str, headers: Mapping[str, str], *, follow: bool, patient: bool) -> Source:
    address = Address(url, headers)
    objects = WebObjects(address)
    lake = Lake(objects, follow=follow, patient=patient)
    return lake if objects.layout or address.url.path.endswith(f"/{CONFIG_KEY}") else _Either(Rpc(address), lake)


class _Either(Wrapper):
    """RPC is tried first, so that such a server gets no request that it has no use for."""

    def __init__(self, rpc: Rpc, lake: Lake) -> None:
        super().__init__(rpc)
        self._rpc, self._lake = rpc, lake

    async def produce(self, request: Request, send: Send) -> None:
        if self.source is self._rpc:
            try:
                return await self._rpc.produce(request, send)
            except UnavailableError as error:
                if self._rpc.client.answered:
                    raise
                try:
                    await self._lake.open()
                except HeaderlastError:
                    hint = f"If it is a lake, end the URL with /{CONFIG_KEY} to see why that fails."
                    error.hint = error.hint and f"{error.hint}\n{hint}"
                    raise error from None
            self.source, self.finite = self._lake, self._lake.finite
        return await self._lake.produce(request, send)
