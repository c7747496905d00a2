"""What the compiled builders give, said again in plain Python over decoded values."""

from hashlib import sha256

import stellar_sdk as sdk
from stellar_sdk import xdr

from headerlast.stream import decode_xdr
from headerlast.stream.xdr.scval import VALUE
from tests.support.events import events_xdr

NATIVE = "native"
FROM_CHANGES = {
    "claim_claimable_balance",
    "clawback_claimable_balance",
    "liquidity_pool_deposit",
    "liquidity_pool_withdraw",
    "allow_trust",
    "set_trust_line_flags",
}


def event_parts(event):
    """A `ContractEvent`'s contract id and type, and the XDR of its topics and of its data."""
    at = 40 if event[7] else 8
    *topics, data = VALUE.machine.split(event, at + 12, int.from_bytes(event[at + 8 : at + 12]) + 1)
    return event[8:at] or None, event[at + 3], topics, data


def arm(union):
    return (union, None) if isinstance(union, str) else next(iter(union.items()))


def name_of(asset):
    return NATIVE if asset == NATIVE else "{asset_code}:{issuer}".format(**arm(asset)[1])


def sdk_asset(name):
    return sdk.Asset.native() if name == NATIVE else sdk.Asset(*name.split(":"))


def unmuxed(address):
    if address and address[0] == "M":
        muxed = sdk.MuxedAccount.from_account(address)
        return muxed.account_id, muxed.account_muxed_id
    if address and address[0] == "W":
        payload = sdk.Address(address).to_xdr_sc_address().muxed_contract
        return sdk.StrKey.encode_contract(payload.contract_id.contract_id.hash), payload.id.uint64
    return address, None


def account_of(key):
    return sdk.StrKey.encode_ed25519_public_key(key)


def paired(changes):
    """Each change's kind, its type of entry, and the entry's fields before and after."""
    state = None
    for kind, value in map(arm, changes):
        entry, fields = arm(value if kind == "removed" else value["data"])
        if kind != "state":
            yield kind, entry, state if kind in ("updated", "removed") else None, None if kind == "removed" else fields
        state = fields if kind in ("state", "restored") else None


class Tx:
    def __init__(self, tx, network):
        self.network, self.position, self.record = network, tx.position, tx.record
        kind, outer = arm(decode_xdr("TransactionEnvelope", self.record.envelope))
        self.body = outer["tx"]["inner_tx"]["tx"]["tx"] if kind == "tx_fee_bump" else outer["tx"]
        self.source = self.body.get("source_account") or account_of(self.body["source_account_ed25519"])
        self.fee_source = unmuxed(outer["tx"].get("fee_source", self.source))[0]
        self.result = decode_xdr("TransactionResult", self.record.result)
        code, self.results = arm(self.result["result"])
        if kind == "tx_fee_bump" and self.results:
            code, self.results = arm(self.results["result"]["result"])
        self.successful = code == "tx_success"
        version, meta = arm(decode_xdr("TransactionMeta", self.record.meta))
        self.meta = {"operations": meta} if version == "v0" else meta
        self.soroban = arm(self.body["operations"][0]["body"])[0] in (
            "invoke_host_function",
            "extend_footprint_ttl",
            "restore_footprint",
        )

    def operations(self):
        """Those that applied: each one's source as written, type, body, result and meta."""
        for operation, result, meta in zip(self.body["operations"], self.results, self.meta["operations"]):
            source, success = operation["source_account"] or self.source, arm(arm(result["op_inner"])[1])[1]
            yield source, *arm(operation["body"]), success, meta

    def changes(self):
        """Reason, operation, kind and entry, with the fields before and after."""
        lists = [("fee", None, decode_xdr("LedgerEntryChanges", self.record.fee_changes))]
        lists += [("transaction", None, self.meta.get("tx_changes") or self.meta.get("tx_changes_before", []))]
        lists += [("operation", n, one["changes"]) for n, one in enumerate(self.meta["operations"]) if self.successful]
        lists += [("transaction", None, self.meta.get("tx_changes_after", []))]
        lists += [("refund", None, decode_xdr("LedgerEntryChanges", self.record.refund_changes))]
        return [(reason, index, *change) for reason, index, changes in lists for change in paired(changes)]

    def transfers(self):
        """Operation, kind, contract, asset, sender, recipient, amount, muxed id and whether it is a trade's."""
        paid = [(self.fee_source, self.result["fee_charged"])]
        if self.soroban:
            paid = [
                (after["account_id"], before["balance"] - after["balance"])
                for reason, _, _, entry, before, after in self.changes()
                if entry == "account" and reason != "operation" and before and after
            ]
        lumens = sdk.Asset.native().contract_id(self.network)
        fees = [(None, "fee", lumens, NATIVE, payer, None, amount, None, False) for payer, amount in paid if amount]
        moved = []
        for index, (source, kind, body, result, meta) in enumerate(self.operations() if self.successful else ()):
            if self.soroban:
                events = meta["events"] if "events" in meta else self.meta["soroban_meta"]["events"]
                moved += [(index, *found, False) for event in events if (found := token_transfer(event, self.network))]
                continue
            for asset, sender, recipient, amount, *how in self.legs(index, source, kind, body, result, meta):
                name = (
                    "clawback" if "clawback" in kind else "mint" if not sender else "transfer" if recipient else "burn"
                )
                contract = sdk_asset(asset).contract_id(self.network)
                moved.append((index, *minding_issuer(name, contract, asset, sender, recipient, amount), bool(how)))
        return fees[:1] + moved + fees[1:]

    def legs(self, index, source, kind, body, result, meta):
        """Asset, sender, recipient and amount, and then True for a trade's."""
        if kind.endswith("_offer") or kind.startswith("path_"):
            for _, atom in map(arm, result.get("offers") or result.get("offers_claimed", ())):
                maker = atom.get("seller_id") or atom.get("liquidity_pool_id") or account_of(atom["seller_ed25519"])
                yield name_of(atom["asset_bought"]), source, maker, atom["amount_bought"], True
                yield name_of(atom["asset_sold"]), maker, unmuxed(source)[0], atom["amount_sold"], True
        match kind:
            case "path_payment_strict_receive" | "path_payment_strict_send":
                yield name_of(body["dest_asset"]), source, body["destination"], result["last"]["amount"]
            case "payment":
                yield name_of(body["asset"]), source, body["destination"], body["amount"]
            case "create_account":
                yield NATIVE, source, body["destination"], body["starting_balance"]
            case "account_merge":
                yield NATIVE, source, body, result
            case "inflation":
                yield from ((NATIVE, None, payout["destination"], payout["amount"]) for payout in result)
            case "create_claimable_balance":
                yield name_of(body["asset"]), source, result, body["amount"]
            case "clawback":
                yield name_of(body["asset"]), body["from"], None, body["amount"]
        changes = list(paired(meta["changes"])) if kind in FROM_CHANGES else []
        for _, entry, before, after in changes:
            if entry == "claimable_balance" and kind.endswith(entry) and not after:
                claimant = source if kind.startswith("claim") else None
                yield name_of(before["asset"]), before["balance_id"], claimant, before["amount"]
        pools = [(before, after) for _, entry, before, after in changes if entry == "liquidity_pool"]
        for before, after in sorted(pools, key=lambda pair: sdk.Address(pair[0]["liquidity_pool_id"]).key):
            pool = before["liquidity_pool_id"]
            old, new = (one and arm(one["body"])[1] for one in (before, after))
            for side in "ab":
                asset = name_of(old["params"][f"asset_{side}"])
                loss = old[f"reserve_{side}"] - (new[f"reserve_{side}"] if new else 0)
                if kind == "liquidity_pool_deposit":
                    yield asset, source, pool, -loss
                elif kind == "liquidity_pool_withdraw":
                    yield asset, pool, source, loss
                elif loss:
                    yield (
                        asset,
                        pool,
                        None if asset.endswith(body["trustor"]) else self.revoked(index, pool, asset),
                        loss,
                    )

    def revoked(self, index, pool, asset):
        revoke = xdr.HashIDPreimageRevokeID(
            sdk.Keypair.from_public_key(unmuxed(self.source)[0]).xdr_account_id(),
            xdr.SequenceNumber(xdr.Int64(self.body["seq_num"])),
            xdr.Uint32(index),
            xdr.PoolID(xdr.Hash(sdk.Address(pool).key)),
            sdk_asset(asset).to_xdr_object(),
        )
        preimage = xdr.HashIDPreimage(xdr.EnvelopeType.ENVELOPE_TYPE_POOL_REVOKE_OP_ID, revoke_id=revoke)
        return sdk.StrKey.encode_claimable_balance(b"\0" + sha256(preimage.to_xdr_bytes()).digest())


def minding_issuer(kind, contract, asset, sender, recipient, amount, tag=None):
    sender, (recipient, muxed_id) = unmuxed(sender)[0], unmuxed(recipient)
    if kind == "transfer" and asset and sender != recipient:
        if asset.endswith(sender):
            kind, sender = "mint", None
        elif asset.endswith(recipient):
            kind, recipient = "burn", None
    return kind, contract, asset, sender, recipient, amount, recipient and (tag if muxed_id is None else muxed_id)


def token_transfer(event, network):
    topics, data = ([*map(arm, event["body"]["v0"]["topics"])], arm(event["body"]["v0"]["data"]))
    kinds = [("symbol", kind) for kind in ("transfer", "mint", "burn", "clawback")]
    if event["type"] != "contract" or not event["contract_id"] or len(topics) < 2 or topics[0] not in kinds:
        return None
    kind, (first, second) = (
        topics[0][1],
        (value if tag == "address" else None for tag, value in [*topics, ("", "")][1:3]),
    )
    entries = {str(one["key"]): arm(one["val"]) for one in data[1] or ()} if data[0] == "map" else {}
    amount, tag = (entries.get(str({"symbol": name}), data) for name in ("amount", "to_muxed_id"))
    if amount[0] != "i128" or not first or (kind == "transfer" and not second):
        return None
    asset = topics[-1][1] if topics[-1][0] == "string" else ""
    try:
        asset = asset if sdk_asset(asset).contract_id(network) == event["contract_id"] else None
    except (ValueError, TypeError):
        asset = None
    sender = None if kind == "mint" else (kind == "clawback" and second) or first
    recipient = second or first if kind in ("transfer", "mint") else None
    tag = tag[1] if tag[0] == "u64" else None
    return minding_issuer(kind, event["contract_id"], asset, sender, recipient, amount[1], tag)


def agrees(ledger, network=None):
    """Assert that a ledger's transfers, changes and events are as this module has them. Returns how many rows."""
    count = 0
    for tx in ledger:
        plain = Tx(tx, network or ledger.network)
        moved, changes = plain.transfers(), plain.changes()
        fields = "operation", "kind", "contract", "asset", "sender", "recipient", "amount", "muxed_id", "trade"
        assert [tuple(getattr(one, name) for name in fields) for one in tx.transfers()] == moved
        assert [
            (
                one.reason,
                one.operation,
                one.kind,
                one.entry,
                *(e and arm(e["data"])[1] for e in (one.before, one.after)),
            )
            for one in tx.changes()
        ] == changes
        of_operations, fees, _ = events_xdr(tx.record.meta)
        events = [(n, one) for n, own in enumerate(of_operations) for one in own if tx.successful]
        events = [(n, one) for n, one in events if event_parts(one)[1] != 2] + [(None, one[4:]) for one in fees]
        found = sorted(tx.events(types=None), key=lambda event: event.operation is None)
        assert [(one.operation, one.xdr) for one in found] == events
        count += len(moved) + len(changes) + len(events)
    return count
