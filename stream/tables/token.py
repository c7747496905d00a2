"""The token: a reader's position as a short text, which users keep in their own database.

It holds what is needed to check the ledgers that come after it, and a checksum, so that a token which was cut
or changed is never taken for another ledger's. The sequence stands first, in decimal, for people to read.
"""

import base64
import re
import struct
import zlib

from headerlast.stream.errors import UsageError
from headerlast.stream.ledger.chain import Position
from headerlast.stream.ledger.walked import network_id
from headerlast.stream.networks import PASSPHRASES
from headerlast.stream.wire.header import Tip

# The close time, the protocol, the ledger's hash, and the start of the network's id.
_FIELDS = struct.Struct(">QI32s6s")
_FORM = re.compile(r"([0-9]{1,10})-([A-Za-z0-9_-]{72})")


def _spelled(tip: Tip, network: bytes) -> str:
    fields = _FIELDS.pack(tip.close_time, tip.version, tip.hash, network)
    checksum = zlib.crc32(b"%d" % tip.sequence + fields).to_bytes(4)
    return f"{tip.sequence}-{base64.urlsafe_b64encode(fields + checksum).decode()}"


def token_of(network: str, tip: Tip) -> str:
    return _spelled(tip, network_id(network))


def parse_token(text: str) -> Position:
    """The position names its network only if that is a well-known one.

    White space around the token is ignored, since files and CHAR columns add some.
    """
    if isinstance(text, str) and (match := _FORM.fullmatch(text.strip())):
        close_time, version, ledger_hash, network = _FIELDS.unpack_from(base64.urlsafe_b64decode(match[2]))
        tip = Tip(int(match[1]), ledger_hash, close_time, version)
        if _spelled(tip, network) == match[0]:
            return Position(
                next((one for one in PASSPHRASES.values() if network_id(one).startswith(network)), None), tip
            )
    raise UsageError(
        f"{text!r:.100} is not a ledger's token, or is damaged",
        hint="Pass the text of `ledger.token` as it was given. It has up to 83 characters.",
    )
