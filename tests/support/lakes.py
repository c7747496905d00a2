"""Writes SEP-54 lakes, with keys worked out apart from the code under test."""

import json
import struct
from itertools import groupby

from headerlast.stream import Tx, TxRun
from headerlast.stream.compression import zstd
from headerlast.stream.lcm.to_lcm import to_lcm
from headerlast.stream.networks import PASSPHRASES


def lcms_of(ledgers, network="standalone"):
    runs = ([TxRun.join([r.encode()]) if isinstance(r, Tx) else r for r in ledger] for ledger in ledgers)
    return {records[0].sequence: to_lcm(records, PASSPHRASES[network]) for records in runs}


def batch(lcms):
    return struct.pack(">3I", min(lcms), max(lcms), len(lcms)) + b"".join(lcms.values())


def lake_objects(lcms, network="standalone", per_batch=1, per_partition=8, suffix=".xdr.zst"):
    config = {"networkPassphrase": PASSPHRASES[network], "version": "0.2.0", "compression": "zstd"}
    objects = {
        ".config.json": json.dumps(
            config | {"ledgersPerBatch": per_batch, "batchesPerPartition": per_partition}
        ).encode()
    }
    for first, members in groupby(lcms, lambda sequence: sequence // per_batch * per_batch):
        name = f"{0xFFFFFFFF - first:08X}--{first}" + (f"-{first + per_batch - 1}" if per_batch > 1 else "")
        if per_partition > 1:
            size = per_batch * per_partition
            start = first // size * size
            name = f"{0xFFFFFFFF - start:08X}--{start}-{start + size - 1}/{name}"
        objects[name + suffix] = zstd.compress(batch({sequence: lcms[sequence] for sequence in members}), 1)
    return objects


def write_lake(folder, lcms, **layout):
    for key, data in lake_objects(lcms, **layout).items():
        (folder / key).parent.mkdir(parents=True, exist_ok=True)
        (folder / "partial").write_bytes(data)
        (folder / "partial").rename(folder / key)
    return folder
