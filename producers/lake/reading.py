"""What a lake's objects say: its layout, and the ledgers of a batch."""

import io
import json
from collections.abc import Iterator

import msgspec

from headerlast.producers.files.content import ZSTD_FRAME, read_content
from headerlast.producers.files.reader import Reader
from headerlast.producers.lake.layout import CONFIG_KEY, LAYOUT_OPTIONS, Layout
from headerlast.producers.lake.objects import Objects
from headerlast.producers.lake.web import WebObjects
from headerlast.stream.compression import zstd
from headerlast.stream.errors import DataError, UnavailableError, blame
from headerlast.stream.lcm.from_lcm import Lcm


def read_layout(objects: Objects | WebObjects) -> Layout:
    """This blocks. A lake from before `.config.json` shows its layout in any key, and its network in its ledgers."""
    hint = "Name the folder or prefix that holds it."
    if isinstance(objects, WebObjects):
        if objects.layout:
            return objects.layout
        hint += " If there is none, add ?{}=N&{}=N to the URL.".format(*LAYOUT_OPTIONS)
    if (config := objects.get(CONFIG_KEY)) is not None:
        try:
            return msgspec.convert(json.loads(config), Layout)
        except ValueError as error:
            raise DataError(f"{objects.name}/{CONFIG_KEY} does not describe a lake: {error}") from None
    if layout := Layout.of_key(objects.newest_key() or ""):
        return layout
    raise UnavailableError(f"{objects.name} has no {CONFIG_KEY}, and no batch of ledgers", hint=hint)


def is_partial(data: bytes) -> bool:
    """Whether a batch ends before its compression does. Nothing is decompressed."""
    rest = memoryview(data)
    while rest[: len(ZSTD_FRAME)] == ZSTD_FRAME[: len(rest)]:
        try:
            rest = rest[zstd.get_frame_size(rest) :]
        except zstd.ZstdError:
            return True
        if not rest:
            return not data
    return False


def lcms_of(name: str, data: bytes, ledgers: range) -> Iterator[Lcm]:
    """These ledgers of a batch, which must end with them."""
    wanted = iter(ledgers)
    with blame(name):
        for lcm in read_content(Reader(io.BytesIO(data).read)):
            if isinstance(lcm, Lcm) and lcm.header.sequence < ledgers.start:
                continue
            if not isinstance(lcm, Lcm) or lcm.header.sequence != next(wanted, None):
                raise DataError("it does not hold the ledgers that its name gives", ledger=ledgers.start)
            yield lcm
        if (missing := next(wanted, None)) is not None:
            raise DataError(f"it ends before ledger {missing}, which its name gives", ledger=missing)
