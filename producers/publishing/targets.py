"""Sends a source to any target."""

import os
import re
from typing import Literal

import trio

from headerlast.producers.pacing import HeldBack
from headerlast.producers.publishing.output import write
from headerlast.producers.sockets.server import MAX_SUBSCRIBERS, WINDOW_BYTES, serve
from headerlast.stream.errors import UsageError
from headerlast.stream.source import Bound, Request, Source
from headerlast.stream.transport import Endpoint


async def publish(
    source: Source,
    target: str | os.PathLike[str] = "-",
    *,
    form: Literal["records", "lcm"] = "records",
    network: str | None = None,
    start: Bound | None = None,
    end: Bound | None = None,
    window_bytes: int = WINDOW_BYTES,
    max_subscribers: int = MAX_SUBSCRIBERS,
    task_status: trio.TaskStatus[str] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Write a source to standard output (`-`), a file or a FIFO, or serve it on `tcp://…` or `unix://…`.

    Writing ends with the source, or quietly when the reader goes away. Serving goes on until cancelled, and
    `nursery.start` gives its address. Sockets always carry records: there `form="lcm"` only holds each ledger
    back until its close, as today's core does.
    """
    if isinstance(target, str) and re.fullmatch(r"([\w.-]*:)?\d{1,5}", target):
        raise UsageError(f"{target} could be a port or a file", hint=f"Write tcp://{target} or ./{target}")
    request, target = Request.of(network, start, end), os.fspath(target)
    if target.startswith(("tcp://", "unix://")):
        source = HeldBack(source) if form == "lcm" else source
        await serve(source, request, Endpoint.parse(target), window_bytes, max_subscribers, task_status)
    else:
        task_status.started(target)
        await write(source, request, target, form == "lcm")
