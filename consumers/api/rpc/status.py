"""`getHealth`, `getNetwork` and `getVersionInfo`."""

import functools
import importlib.metadata
import time

from headerlast.consumers.api.rpc.call import INTERNAL_ERROR, Call, Json, NoParams, RpcError

_SECONDS_PER_LEDGER = 5


def get_health(call: Call, _: NoParams) -> Json:
    lag = time.time() - call.tip().close_time
    if call.max_lag is not None and lag > call.max_lag:
        message = f"latency ({lag:.0f}s) since last known ledger closed is too high (>{call.max_lag}s)"
        raise RpcError(INTERNAL_ERROR, message)
    archive = call.state.archive
    window = archive.retention // _SECONDS_PER_LEDGER if archive.enabled else 0
    return {"status": "healthy", **call.ends(str), "ledgerRetentionWindow": window}


def get_network(call: Call, _: NoParams) -> Json:
    return {"passphrase": call.state.network, "protocolVersion": call.tip().header.version}


@functools.cache
def _version() -> str:
    return importlib.metadata.version("headerlast")


def get_version_info(call: Call, _: NoParams) -> Json:
    """The fields that describe a build of Stellar RPC and its core are empty, since clients require them."""
    return {
        "version": f"{_version()}-headerlast",
        "commitHash": "",
        "buildTimestamp": "",
        "captiveCoreVersion": "",
        "protocolVersion": call.tip().header.version,
    }
