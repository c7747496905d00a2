"""A store whose every text tries to be markup, and the paths of its views."""

from urllib.parse import urlencode

import stellar_sdk as sdk

from headerlast.consumers import Meter, Store
from headerlast.producers.emulator import values
from tests.support import classic
from tests.support.building import DAY, HOUR, T0, Ledgers, address, contract, emit, key, run_ingest

MEMO = "<img src=x onerror=alert(1)>"
DEVICE = "../\"'><script>alert(2)</script>&page=2#{{7*7}}"
CUSTOMER = '=1+1</bdi><svg onload=alert(3)>"\u202e' + "W" * 120
SHOWN_CUSTOMER = CUSTOMER.replace("\u202e", "\\u202e")
QUIET = [f"quiet-{number}" for number in range(60)]
METER = Meter(
    "water",
    contracts=(contract(),),
    topics=("used",),
    device="topics[1]",
    value="data",
    decimals=2,
    devices=(*QUIET, DEVICE, "gone", "never"),
    customers=((DEVICE, CUSTOMER), ("gone", "Anna Smith"), *((one, f"Flat {one[6:]}") for one in QUIET)),
)


def used(device, value):
    return emit([values.symbol("used"), values.string(device)], value)


def payment(token):
    ends = (values.account(key(name)) for name in ("alice", "bob"))
    data = values.mapping(amount=values.i128(15_000_000), to_muxed_id=values.string(MEMO))
    event = values.event(token, [values.symbol("transfer"), *ends, values.string("native")], data)
    operation = sdk.Payment(address("bob"), sdk.Asset.native(), "1.5")
    return classic.draft(operation, b"", classic.gains("bob", 15_000_000), memo=sdk.TextMemo(MEMO), events=[event])


def fill(db):
    """From 30 December to noon of 3 January, twice a day. DEVICE is silent for 36 h, and has a reading rejected."""
    chain = Ledgers()
    for turn, time in enumerate(range(T0 - 2 * DAY, T0 + 3 * DAY, 12 * HOUR)):
        devices = [*QUIET, *[DEVICE] * (turn not in (5, 6)), *["gone"] * (turn < 5)]
        drafts = [chain.draft(used(device, values.i128(100 + turn))) for device in devices]
        if turn == 8:
            drafts.append(payment(chain.builder.token))
            drafts.append(chain.draft(used(DEVICE, values.string(MEMO))))
        chain.ledgers.append(chain.chain.close(time, drafts))
    run_ingest(chain.source(), db, meters=[METER])
    return chain


def views(db):
    """By path, the hostile text that each view must show as it is."""
    with Store(db) as store:
        paid, refused = next(store.transactions(address("bob"))), store.rejected(DEVICE)[0]
    return {
        "": "water",
        "meter/water": SHOWN_CUSTOMER,
        "meter/water?" + urlencode({"q": DEVICE}): SHOWN_CUSTOMER,
        "device/water?" + urlencode({"device": DEVICE}): DEVICE,
        "device/water?" + urlencode({"device": DEVICE, "by": "hour", "tz": "Asia/Kolkata"}): SHOWN_CUSTOMER,
        "device/water?" + urlencode({"device": DEVICE, "tz": MEMO}): MEMO,
        "search?q=e": SHOWN_CUSTOMER,
        "search?" + urlencode({"q": MEMO}): MEMO,
        f"ledger/{paid.ledger}": MEMO,
        f"tx/{paid.hash.hex()}": MEMO,
        f"tx/{refused.tx_hash.hex()}": MEMO,
        f"account/{address('bob')}": MEMO,
        f"account/{address('bob')}?show=transactions": MEMO,
        f"contract/{contract()}": "<script>alert(2)</script>",
        f"tx/{MEMO}": MEMO,
    }
