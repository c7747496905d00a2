"""A movement of value within an operation, and the rule that finds one in a token's event (SEP-41, CAP-67).

An event is one if its topics are a kind and then its addresses, and its data is an i128, or a map with that
under `amount`. Any contract can emit anything, so whatever does not fit is passed over.
"""

import functools

from msgspec import Struct

from headerlast.stream.tables.assets import contract_of, is_issuer
from headerlast.stream.tables.events import CONTRACT_EVENT, EVENT_HEAD
from headerlast.stream.xdr import scval
from headerlast.stream.xdr.addresses import address_text
from headerlast.stream.xdr.pack import ONE, ZERO, opaque, read_opaque, u32

KINDS = ("transfer", "mint", "burn", "clawback", "fee")
_AMOUNT, _MUXED_ID, *_NAMES = (
    u32(scval.SYMBOL) + opaque(name.encode()) for name in ("amount", "to_muxed_id", *KINDS[:-1])
)
_KIND_OF = dict(zip(_NAMES, KINDS))
_FIRST_TOPICS = tuple(_NAMES)
# By the type of a muxed address, how the address that it stands for starts: an account's, and a contract's.
_MUXED = {2: ZERO + ZERO, 5: ONE}
# The type and length of a string, and the longest name of an asset with its padding.
_MAX_ASSET_TOPIC_BYTES = 80


class Movement(Struct, gc=False):
    """`index` is that of its event within the operation. A mint has no `sender`, and only it and a transfer have a
    `recipient`.
    """

    row: int
    operation: int
    index: int
    kind: str
    contract: bytes
    asset: str | None
    sender: str | None
    recipient: str | None
    amount: int
    muxed_id: int | None

    def mind_issuer(self) -> None:
        """A transfer from an asset's issuer is a mint, and one to it a burn, unless the issuer pays itself."""
        if self.asset and self.sender and self.recipient and self.sender != self.recipient:
            if is_issuer(self.sender, self.asset):
                self.kind, self.sender = "mint", None
            elif is_issuer(self.recipient, self.asset):
                self.kind, self.recipient, self.muxed_id = "burn", None, None


def from_event(network: str, data: bytes, start: int, row: int, operation: int, index: int) -> Movement | None:
    """What the `ContractEvent` at `start` moves. For a classic operation, its `muxed_id` may still be the memo."""
    if not (data[start + 7] and data.startswith(_FIRST_TOPICS, start + EVENT_HEAD.size)):
        return None
    contract, event_type, count = EVENT_HEAD.unpack_from(data, start)
    if event_type != CONTRACT_EVENT or count < 2:
        return None
    parts = scval.VALUE.machine.split(data, start + EVENT_HEAD.size, count + 1)
    kind, first, last_topic, amount, muxed_id = _KIND_OF[parts[0]], parts[1], parts[-2], parts[-1], None
    second = parts[2] if count > 2 and parts[2][3] == scval.ADDRESS else None
    if amount[3] == scval.MAP and amount[7]:
        items = scval.items_of(amount)
        entries = dict(zip(items[::2], items[1::2]))
        amount, tag = entries.get(_AMOUNT, amount), entries.get(_MUXED_ID)
        muxed_id = int.from_bytes(tag[4:]) if tag and tag[3] == scval.U64 else None
    if amount[3] != scval.I128 or first[3] != scval.ADDRESS or (kind == "transfer" and not second):
        return None
    sender: bytes | None
    if kind == "transfer":
        sender, recipient = first, second
    elif kind == "mint":  # before protocol 23, a mint or a clawback named the admin first
        sender, recipient = None, second or first
    else:
        sender, recipient = (kind == "clawback" and second) or first, None
    if recipient and recipient[7] in _MUXED:
        muxed_id = int.from_bytes(recipient[8:16])
    movement = Movement(
        row,
        operation,
        index,
        kind,
        contract,
        proven_asset(network, contract, last_topic),
        _unmuxed(sender) if sender else None,
        _unmuxed(recipient) if recipient else None,
        int.from_bytes(amount[4:], signed=True),
        muxed_id if recipient else None,
    )
    movement.mind_issuer()  # which events from before protocol 23 did not
    return movement


def _unmuxed(address: bytes) -> str:
    text: str = address_text(_MUXED[address[7]] + address[16:]) if address[7] in _MUXED else address_text(address, 4)
    return text


def proven_asset(network: str, contract: bytes, topic: bytes) -> str | None:
    """The asset that a topic names, if this is its contract."""
    return _proven_asset(network, contract, topic) if len(topic) <= _MAX_ASSET_TOPIC_BYTES else None


@functools.lru_cache(maxsize=1 << 14)
def _proven_asset(network: str, contract: bytes, topic: bytes) -> str | None:
    name = read_opaque(topic, 4).decode(errors="replace") if topic[3] == scval.STRING else ""
    return name if contract_of(network, name) == contract else None
