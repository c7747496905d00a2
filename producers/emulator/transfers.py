"""The `transfers` workload: calls of the native token's contract, with diagnostic events, about 4.8 KB each."""

from hashlib import sha512
from itertools import cycle, islice
from random import Random

from headerlast.producers.emulator import values
from headerlast.producers.emulator.chain import Content, Usage, Workload
from headerlast.producers.emulator.transactions import Account, Builder, invoke
from headerlast.stream.xdr.pack import ONE, u32

_TRANSFER, _CALL, _RETURN = values.symbol("transfer"), values.symbol("fn_call"), values.symbol("fn_return")
# What core reports for each call. The measured ones differ from call to call.
_FIXED_METRICS = {
    "read_entry": 3, "write_entry": 2, "ledger_read_byte": 288, "ledger_write_byte": 288, "read_key_byte": 80,
    "write_key_byte": 0, "read_data_byte": 288, "write_data_byte": 288, "read_code_byte": 0, "write_code_byte": 0,
    "emit_event": 1, "emit_event_byte": 188, "max_rw_key_byte": 48, "max_rw_data_byte": 144, "max_rw_code_byte": 0,
    "max_emit_event_byte": 188,
}  # fmt: skip
_MEASURED_METRICS = ("cpu_insn", "mem_byte", "invoke_time_nsecs")


def _metric(name: str, value: int) -> bytes:
    topics = values.symbol("core_metrics"), values.symbol(name)
    return ONE + values.event(None, topics, values.unsigned(value), values.DIAGNOSTIC_EVENT)


def _filler_signature(tx_hash: bytes) -> bytes:
    return sha512(tx_hash).digest()


class Transfers(Workload):
    """Each device pays once a ledger, in a new order and to a new recipient.

    Signatures are filler: 64 bytes that compress no better than real ones, and verify against no key.
    """

    def __init__(self, builder: Builder, seed: int, txs: int, devices: int) -> None:
        random = Random(f"{seed}/accounts")
        self._builder = builder
        self._txs = txs
        self._senders, self._recipients = (
            [Account(random.randbytes(32), _filler_signature) for _ in range(max(devices, 1))] for _ in range(2)
        )
        self._fixed_metrics = b"".join(_metric(*metric) for metric in _FIXED_METRICS.items())
        self._measured_metrics = [_metric(name, 0)[:-4] for name in _MEASURED_METRICS]
        self._returned = ONE + values.event(builder.token, (_RETURN, _TRANSFER), values.VOID, values.DIAGNOSTIC_EVENT)
        self._called = _CALL, values.blob(builder.token), _TRANSFER

    def fill(self, ledger: int, close_time: int, random: Random) -> Content:
        content, builder, token = Content(), self._builder, self._builder.token
        random.shuffle(self._senders)
        count = u32(3 + len(_FIXED_METRICS) + len(_MEASURED_METRICS))
        for sender, recipient in islice(cycle(zip(self._senders, self._recipients)), self._txs):
            amount = random.getrandbits(30) + 1
            arguments = values.account(sender.key), values.account(recipient.key), values.i128(amount)
            event = builder.transfer_event(sender, recipient, amount)
            changes = *sender.change(ledger, -amount), *recipient.change(ledger, amount)
            writes = values.account_key(sender.key), values.account_key(recipient.key)
            call = values.event(None, self._called, values.vector(*arguments), values.DIAGNOSTIC_EVENT)
            measured = (metric + u32(random.getrandbits(18)) for metric in self._measured_metrics)
            diagnostics = b"".join((count, ONE, call, ONE, event, self._returned, self._fixed_metrics, *measured))
            operation = invoke(token, _TRANSFER, arguments, writes=writes, changes=changes, events=[event])
            content.drafts.append(builder.transaction(ledger, sender, operation, diagnostics=diagnostics))
            content.usage.append(Usage("transfers", token, sender.key, close_time, amount))
        return content
