"""Runs the real command in real processes."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time

COMMAND = [sys.executable, "-P", "-m", "headerlast.cli"]


def cli(*arguments, stdin=b"", expect=0, **options):
    """Run to the end. Output is text, with the bytes in `raw`."""
    done = subprocess.run([*COMMAND, *map(str, arguments)], input=stdin, capture_output=True, timeout=120, **options)
    done.raw, done.stdout, done.stderr = (
        done.stdout,
        done.stdout.decode(errors="replace"),
        done.stderr.decode(),
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == expect, done.stderr
    return done


def without_progress(text):
    """A slow machine logs progress where a fast one is done first."""
    return re.sub(r"(?m)^(ledger \d+, .* ledgers/s.*|no new ledger yet)\n", "", text)


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


@contextlib.contextmanager
def started(*arguments, **options):
    options = {
        "stdin": subprocess.PIPE,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.PIPE,
        "bufsize": 0,
    } | options
    with subprocess.Popen([*COMMAND, *map(str, arguments)], **options) as process:
        try:
            yield process
        finally:
            process.kill()


def freeze(process):
    """A process's threads run on after SIGSTOP is sent, until one of them is scheduled to take it."""
    process.send_signal(signal.SIGSTOP)
    assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])


def await_line(stream, text):
    """What follows `text` on the first line that holds it."""
    seen = []
    for line in stream:
        seen.append(line)
        if text.encode() in line:
            return line.decode().partition(text)[2].strip()
    raise AssertionError(f"{text!r} never came: {seen}")


@contextlib.contextmanager
def listening(*arguments):
    """A server's process and its address."""
    with started(*arguments) as process:
        yield process, await_line(process.stderr, "listening on ")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result
