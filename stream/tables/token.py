"""The token: a ledger's place in its chain, as a short text that users keep in their own database.

It holds what is needed to check the ledgers that come after it, and a checksum, so that a token which was cut
or changed is never taken for another ledger's. The sequence stands first, in decimal, for people to read.
"""

import base64
import re
import struct
import zlib
from hashlib import sha256

from msgspec import Struct

from headerlast.stream.errors import UsageError
from headerlast.stream.networks import PASSPHRASES
from headerlast.stream.wire.header import Header

_NETWORK_BYTES = 6
_FIELDS = struct.Struct(f">QI32s{_NETWORK_BYTES}s")
_FORM = re.compile(r"([0-9]{1,10})-([A-Za-z0-9_-]{72})")


class Token(Struct, frozen=True):
    """The first four fields are the header's. `network_id` is the start of the hash of the network's passphrase."""

    sequence: int
    close_time: int
    version: int
    hash: bytes
    network_id: bytes

    def is_of(self, network: str) -> bool:
        return self.network_id == _network_id(network)

    @property
    def known_network(self) -> str | None:
        """The passphrase, if the network is a well-known one."""
        return next(filter(self.is_of, PASSPHRASES.values()), None)

    def __str__(self) -> str:
        fields = _FIELDS.pack(self.close_time, self.version, self.hash, self.network_id)
        checksum = zlib.crc32(b"%d" % self.sequence + fields).to_bytes(4)
        return f"{self.sequence}-{base64.urlsafe_b64encode(fields + checksum).decode()}"


def _network_id(network: str) -> bytes:
    return sha256(network.encode()).digest()[:_NETWORK_BYTES]


def token_of(network: str, header: Header) -> str:
    return str(Token(header.sequence, header.close_time, header.version, header.hash, _network_id(network)))


def parse_token(text: str) -> Token:
    """White space around the token is ignored, since files and CHAR columns add some."""
    if isinstance(text, str) and (match := _FORM.fullmatch(text.strip())):
        token = Token(int(match[1]), *_FIELDS.unpack_from(base64.urlsafe_b64decode(match[2])))
        if str(token) == match[0]:
            return token
    raise UsageError(
        f"{text!r:.100} is not a ledger's token, or is damaged",
        hint="Pass the text of `ledger.token` as it was given. It has up to 83 characters.",
    )
