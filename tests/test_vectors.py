"""The vectors are current and give what their manifest says, and docs/format.md agrees with them."""

import json
import re
from hashlib import sha256
from pathlib import Path

import pytest

from headerlast.consumers import Consumer
from headerlast.producers import open_source
from headerlast.stream import HeaderlastError
from tests.support.building import run_consume
from vectors.generate import FOLDER, files

MANIFEST = json.loads((FOLDER / "manifest.json").read_text())
PAGE = (FOLDER.parent / "docs/format.md").read_text()
# How headerlast words the errors that are not named after a check.
WORDS = {"cut short": "cut short", "goodbye": "gave up", "limit": "over the limit", "network": "wrong network"}


class Listing(Consumer):
    def __init__(self):
        self.ledgers, self.hashes = [], []

    def transactions(self, batch):
        self.hashes += [tx.hash.hex() for tx in batch]

    def abort(self):
        self.hashes = []

    def commit(self, ledger):
        flags = {name: getattr(ledger, name) for name in ("sequence", "tx_set_checked", "unproven_transactions")}
        self.ledgers.append(flags | {"hash": ledger.hash.hex(), "transactions": self.hashes})
        self.hashes = []


def test_the_files_are_what_the_generator_writes():
    paths = [*FOLDER.glob("*/*.records"), FOLDER / "manifest.json"]
    kept, made = {str(path.relative_to(FOLDER)): path.read_bytes() for path in paths}, files()
    assert [name for name in kept | made if kept.get(name) != made.get(name)] == [], "run python -m vectors.generate"


@pytest.mark.parametrize("vector", MANIFEST["vectors"], ids=lambda vector: vector["file"])
def test_a_vector_gives_what_the_manifest_says(vector):
    listing, source, error = Listing(), open_source(FOLDER / vector["file"]), vector["error"]
    if error:
        with pytest.raises(HeaderlastError, match=WORDS.get(error, f"{error} check")):
            run_consume(source, listing, network=MANIFEST["network"])
        assert f"| `{error}` |" in PAGE
    else:
        run_consume(source, listing, network=MANIFEST["network"])
    assert listing.ledgers == vector["ledgers"]


def test_the_pages_hex_is_the_example_and_its_formulas_give_the_hashes():
    lines = re.findall(r"^ *(\d+)  ([0-9a-f]{8}(?: ?[0-9a-f]{8})*)(?: \* (\d+))?", PAGE, re.MULTILINE)
    data = b""
    for offset, digits, times in lines:
        assert int(offset) == len(data)
        data += bytes.fromhex(digits) * int(times or 1)
    assert data == (FOLDER / "valid/example.records").read_bytes()

    known = {}
    worked = re.findall(r"^(\w+) += sha256\((.*)\)\n += ([0-9a-f]{64})$", PAGE, re.MULTILINE)
    for name, terms, digest in worked:
        preimage = b""
        for term in terms.split(" ‖ "):
            span = re.fullmatch(r"\[(\d+):(\d+)\]", term)
            preimage += data[int(span[1]) : int(span[2])] if span else bytes.fromhex(known.get(term, term))
        assert sha256(preimage).hexdigest() == digest, name
        known[name] = digest
    (ledger,) = MANIFEST["vectors"][0]["ledgers"]
    assert ([known["txHash"]], known["ledgerHash"]) == (ledger["transactions"], ledger["hash"])
    assert known["txSetHash"] in data.hex() and known["txSetResultHash"] in data.hex()


def test_the_pages_definitions_are_the_ones_in_use():
    def words(text):
        return " ".join(re.sub("//.*", "", text).split())

    shown = "".join(re.findall(r"```c\n(.*?)```", PAGE, re.DOTALL))
    for definition in Path(FOLDER.parent, "stream/xdr/records.x").read_text().split("\n\n"):
        assert words(definition) in words(shown)
