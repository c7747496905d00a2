"""Files that appear whole or not at all: each is written under another name, synced, and then renamed."""

import contextlib
import os
import secrets
import stat
from collections.abc import Iterator
from pathlib import Path

from headerlast.stream.errors import UnavailableError, UsageError
from headerlast.stream.kept_files import real_path, refuse_to_replace


def sync(path: str | Path) -> None:
    """Make a file's contents, or a folder's list of names, outlast a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def put_in_place(draft: str | Path, path: str | Path) -> None:
    """Give a closed file its final name. Once this returns, a power cut can't keep a later file and lose this one."""
    sync(draft)
    os.replace(draft, path)
    sync(Path(path).parent)


@contextlib.contextmanager
def drafted(output: str | os.PathLike[str]) -> Iterator[Path]:
    """A new, hidden file beside a user's output. It takes the output's place if the block ends well.

    It is as private as the file that it replaces, and it replaces no store. A link keeps pointing at the output.
    """
    refuse_to_replace(output)
    path = Path(real_path(output))
    draft = path.with_name(f".{path.name[:40]}.{secrets.token_hex(4)}.partial")
    try:
        draft.touch(stat.S_IMODE(path.stat().st_mode) | 0o600 if path.exists() else 0o666, exist_ok=False)
    except OSError as error:
        raise UnavailableError(f"can't write to {os.fspath(output)}: {error.strerror}") from None
    try:
        yield draft
        refuse_to_replace(output)
        put_in_place(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def write_new(output: str, content: bytes) -> None:
    """For what must never take the place of another file, such as a statement that was billed from."""
    refuse_to_replace(output)
    if (path := Path(real_path(output))).is_dir():
        raise UsageError(f"{output} is a folder", hint="Name a file in it.")
    if not (path.exists() and path.stat().st_size):
        with contextlib.nullcontext(Path(output)) if is_stream(output) else drafted(output) as draft:
            draft.write_bytes(content)
    elif path.stat().st_size != len(content) or path.read_bytes() != content:
        raise UsageError(f"{output} holds something else, so it is left alone", hint="Name another file.")


def is_stream(output: str) -> bool:
    """Standard output, a FIFO or a device. None of these can be replaced by a finished file."""
    if output in ("-", "/dev/stdout"):
        return True
    return os.path.exists(output) and not (os.path.isfile(output) or os.path.isdir(output))
