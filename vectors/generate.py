"""Writes the vectors and their manifest: python -m vectors.generate"""

import json
from pathlib import Path

from headerlast.stream import Close, TxSet
from vectors.cases import Vector, invalid, valid
from vectors.ledgers import NETWORK, Ledger

FOLDER = Path(__file__).parent


def _encode(vector: Vector) -> bytes:
    parts = (one for part in vector.parts for one in (part.records if isinstance(part, Ledger) else [part]))
    return b"".join(part if isinstance(part, bytes) else part.encode() for part in parts)


def _expected(ledger: Ledger) -> dict[str, object]:
    header = ledger.first(Close).header
    return {
        "sequence": header.sequence,
        "hash": header.hash.hex(),
        "transactions": [tx_hash.hex() for tx_hash in ledger.tx_hashes],
        "tx_set_checked": any(isinstance(record, TxSet) for record in ledger.records),
        "unproven_transactions": ledger.unproven,
    }


def files() -> dict[str, bytes]:
    """The content of each file, by its path in this folder."""
    vectors = {f"{'invalid' if one.error else 'valid'}/{one.name}.records": one for one in (*valid(), *invalid())}
    listed = [
        {
            "file": path,
            "about": vector.about,
            "ledgers": [_expected(part) for part in vector.parts if isinstance(part, Ledger)],
            "error": vector.error,
        }
        for path, vector in vectors.items()
    ]
    manifest = json.dumps({"network": NETWORK, "vectors": listed}, indent=1) + "\n"
    return {path: _encode(vector) for path, vector in vectors.items()} | {"manifest.json": manifest.encode()}


def main() -> None:
    made = files()
    for old in FOLDER.glob("*/*.records"):
        old.unlink()
    for path, data in made.items():
        (FOLDER / path).parent.mkdir(exist_ok=True)
        (FOLDER / path).write_bytes(data)
    print(f"wrote {len(made) - 1} vectors and their manifest to {FOLDER}")


if __name__ == "__main__":
    main()
