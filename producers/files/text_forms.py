"""The text forms that LCMs come in: base64, and a saved reply of an RPC server."""

import binascii
import io
import json
from collections.abc import Iterator

import msgspec

from headerlast.producers.files.lcm_forms import NotLedgersError, bare_lcms
from headerlast.producers.files.reader import Reader
from headerlast.producers.files.rpc_replies import LedgerInfo, LedgerPage, Reply
from headerlast.stream import limits
from headerlast.stream.errors import CutShortError, DataError
from headerlast.stream.lcm.from_lcm import Lcm

# What editors, `jq` and spreadsheets leave around a value.
_AROUND = " \t\r\n\"',;\ufeff\xa0"
# An LCM starts with a small number, which is this in base64.
_LCM_START = "AAAAA"
_FORMS = "headerlast reads record streams and LedgerCloseMeta: record-marked, bare, batched, base64 or from getLedgers."


def text_lcms(reader: Reader) -> Iterator[Lcm]:
    text = io.TextIOWrapper(reader, json.detect_encoding(reader.peek(4)), errors="replace")
    try:
        lines = _Lines(text)
        first = lines.peek()
        if first.startswith("{"):
            yield from _saved_reply(lines)
        elif first.startswith(_LCM_START):
            yield from bare_lcms(Reader(lambda _: lines.decode_next()), first_look=1)
        elif not first:
            raise NotLedgersError("it is empty but for blank lines")
        elif first[:80].isprintable() and "\ufffd" not in first[:80]:
            raise NotLedgersError(f"it is a text file, and line {lines.number} is not a base64 ledger", hint=_FORMS)
        else:
            raise NotLedgersError("it is a binary file that holds no ledgers", hint=_FORMS)
    finally:
        text.detach()


class _Lines:
    """Text in pieces of bounded size: whole lines, or parts of long ones."""

    def __init__(self, text: "io.TextIOWrapper[Reader]") -> None:
        self._text = text
        self._piece = ""
        self.number = 0

    def peek(self) -> str:
        """The first piece of the next line that is not blank, or nothing at the end."""
        size = 0
        for _ in range(limits.MAX_BLANK_LINES):
            if self._piece.strip(_AROUND):
                return self._piece.strip(_AROUND)
            self._piece = self._text.readline(limits.CHUNK_BYTES)
            self.number += 1
            size += len(self._piece)
            if not self._piece:
                return ""
            if size > limits.MAX_RECORD_BYTES:
                break
        raise DataError(f"the blank space up to line {self.number:,} is over the limit")

    def pieces(self, whole_file: bool) -> Iterator[str]:
        piece, self._piece, size = self._piece, "", 0
        while piece:
            size += len(piece)
            if size > limits.MAX_TEXT_BYTES:
                raise DataError(f"the text from line {self.number:,} on is over the limit for an LCM of 256 MiB")
            yield piece
            if whole_file:
                piece = self._text.read(limits.CHUNK_BYTES)
            else:
                piece = "" if piece.endswith("\n") else self._text.readline(limits.CHUNK_BYTES)

    def decode_next(self) -> bytes:
        """The next line's bytes. An LCM may fill one line, or be wrapped over many as `base64` does it."""
        if not self.peek():
            return b""
        decoded, rest = io.BytesIO(), ""
        try:
            for piece in self.pieces(whole_file=False):
                piece = rest + piece.strip(_AROUND)
                whole = len(piece) - len(piece) % 4
                decoded.write(binascii.a2b_base64(piece[:whole], strict_mode=True))
                rest = piece[whole:]
        except ValueError as error:
            raise DataError(f"line {self.number:,} is not base64: {error}") from None
        if rest:
            raise CutShortError(f"line {self.number:,} is cut short: its base64 does not end on a whole group")
        return decoded.getvalue()


class _Saved(msgspec.Struct, rename="camel"):
    """The result of `getLedgers`; or that of `getLatestLedger`, which has the form of one ledger of a page."""

    ledgers: list[LedgerInfo] | msgspec.UnsetType | None = msgspec.UNSET
    metadata_xdr: bytes = b""


def _saved_reply(lines: _Lines) -> Iterator[Lcm]:
    data = bytearray()
    for piece in lines.pieces(whole_file=True):
        data += piece.encode()
    try:
        reply = msgspec.json.decode(data, type=Reply)
        if reply.error:
            message = reply.error if isinstance(reply.error, str) else reply.error.message
            raise NotLedgersError(f"it is an RPC server's error reply: {message!r}")
        saved = msgspec.json.decode(reply.result or data, type=_Saved)
    except msgspec.ValidationError as error:
        raise NotLedgersError(f"it is JSON, but not a getLedgers reply with base64 meta: {error}") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise NotLedgersError(f"it is not one whole getLedgers reply: {error}") from None
    ledgers = [LedgerInfo(saved.metadata_xdr)] if saved.metadata_xdr else saved.ledgers
    if ledgers is msgspec.UNSET:
        raise NotLedgersError("it is JSON, but not a getLedgers reply with base64 meta", hint=_FORMS)
    if not ledgers:
        raise NotLedgersError("it is a getLedgers reply that holds no ledger")
    yield from LedgerPage(ledgers).lcms()
