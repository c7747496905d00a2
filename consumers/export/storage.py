"""Where an export's files lie: on this machine, or in a bucket. In either, a file appears whole or not at all.

A key is a path below the folder. Calls block, and a storage can be pickled for a worker, which has its own keys.
"""

import contextlib
import fcntl
import functools
import os
import re
import secrets
import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, ClassVar

import msgspec
from msgspec import Struct

from headerlast.stream.drafts import drafted, is_stream, put_in_place
from headerlast.stream.errors import UnavailableError, UsageError
from headerlast.stream.kept_files import refuse_to_replace

# The folder for all that is no table.
OWN = "_headerlast"
# An upload holds this many parts of 5 MiB in memory.
_UPLOADS_AT_ONCE = 4


class Storage(ABC):
    name: str
    _hint: ClassVar[str | None] = None

    @contextlib.contextmanager
    def failures(self) -> Iterator[None]:
        """Every other call belongs inside this."""
        try:
            yield
        except self._errors() as error:
            cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
            raise UnavailableError(f"can't write to {self.name}: {cause}", hint=self._hint) from None

    def _errors(self) -> tuple[type[Exception], ...]:
        return (OSError,)

    def _taken(self) -> UnavailableError:
        return UnavailableError(f"another export is writing to {self.name}")

    @abstractmethod
    def claim(self, tables: Sequence[str]) -> None:
        """Become the one writer of these tables: from now on, no earlier writer can `publish` to them."""

    def release(self) -> None:
        return

    @abstractmethod
    def names(self, folder: str) -> list[str]:
        """The files in a folder, in order."""

    @abstractmethod
    def tail(self, key: str, size: int) -> bytes:
        """A file's last bytes, or all of a smaller one."""

    @abstractmethod
    def create(self, key: str) -> IO[bytes]:
        """A new draft. Once it is written, `keep` it or just close it."""

    def keep(self, file: IO[bytes], key: str) -> None:
        file.close()

    @abstractmethod
    def publish(self, table: str, draft: str, key: str) -> None:
        """Give a draft its final name, unless another writer has claimed the table since."""

    @abstractmethod
    def remove(self, key: str) -> None: ...


class Local(Storage):
    """The first writer holds a lock on the whole folder."""

    def __init__(self, name: str) -> None:
        self._root, self.name = Path(name).expanduser().absolute(), name
        self._lock: int | None = None

    def claim(self, tables: Sequence[str]) -> None:
        refuse_to_replace(self._root)
        for folder in (OWN, *tables):
            (self._root / folder).mkdir(parents=True, exist_ok=True)
        self._lock = os.open(self._root, os.O_RDONLY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise self._taken() from None
        except OSError:  # some network file systems have no such lock
            pass

    def release(self) -> None:
        if self._lock is not None:
            os.close(self._lock)

    def names(self, folder: str) -> list[str]:
        return sorted(os.listdir(self._root / folder))

    def tail(self, key: str, size: int) -> bytes:
        with open(self._root / key, "rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - size, 0))
            return file.read()

    def create(self, key: str) -> IO[bytes]:
        return open(self._root / key, "xb")

    def publish(self, table: str, draft: str, key: str) -> None:
        put_in_place(self._root / draft, self._root / key)

    def remove(self, key: str) -> None:
        (self._root / key).unlink(missing_ok=True)


class _Claim(Struct, frozen=True):
    """A table's writer, and the draft and the key of the last file that it published."""

    writer: str
    move: tuple[str, str] | None = None


class Bucket(Storage):
    """A bucket has no lock, and a killed run would never give one back. So here the newest writer wins.

    Each table has a claim, `_headerlast/TABLE.claim`, which is only ever replaced on the condition that it has not
    changed since it was read. A new writer replaces it, and so the next write of any earlier one fails. To publish,
    a writer first names the uploaded draft and its key in the claim, and only then moves it. A new writer finishes
    that move, in case the other was killed or is slow: both copy the same bytes to the same key.
    """

    _hint = "Check the address, ?region= and the credentials."

    def __init__(self, url: str) -> None:
        self._url, self.name = url, re.sub(r"//[^/]*@", "//", url.partition("?")[0].rstrip("/"))
        self._writer = secrets.token_hex(8)
        self._versions: dict[str, Any] = {}  # of the claims, by table

    def __reduce__(self) -> tuple[Any, ...]:
        return Bucket, (self._url,)

    def _open(self, sending: int = 0) -> Any:
        from headerlast.stream.buckets import open_bucket

        return open_bucket(self._url, "folder", sending=sending)

    @functools.cached_property
    def _store(self) -> Any:
        return self._open()

    def _errors(self) -> tuple[type[Exception], ...]:
        from obstore.exceptions import BaseError

        return BaseError, OSError, ValueError

    def claim(self, tables: Sequence[str]) -> None:
        for table in tables:
            move = None
            with contextlib.suppress(FileNotFoundError):
                found = self._store.get(f"{OWN}/{table}.claim")
                self._versions[table] = found.meta
                move = msgspec.json.decode(found.bytes(), type=_Claim).move
            self._replace_claim(table, move)
            with contextlib.suppress(FileNotFoundError):  # that move was finished
                if move:
                    self._store.rename(*move)

    def _replace_claim(self, table: str, move: tuple[str, str] | None) -> None:
        from obstore.exceptions import AlreadyExistsError, PreconditionError

        seen = self._versions.get(table)
        condition = {name: seen[name] for name in ("e_tag", "version") if seen[name]} if seen else "create"
        claim = msgspec.json.encode(_Claim(self._writer, move))
        try:
            self._versions[table] = self._store.put(f"{OWN}/{table}.claim", claim, mode=condition)
        except (AlreadyExistsError, PreconditionError):
            raise self._taken() from None

    def names(self, folder: str) -> list[str]:
        return sorted(item["path"].removeprefix(f"{folder}/") for page in self._store.list(folder) for item in page)

    def tail(self, key: str, size: int) -> bytes:
        return bytes(self._store.get(key, options={"range": {"suffix": size}}).bytes())

    def create(self, key: str) -> IO[bytes]:
        """A nameless file in the temporary folder, so that even a killed run leaves none behind."""
        return tempfile.TemporaryFile()

    def keep(self, file: IO[bytes], key: str) -> None:
        with file:
            store = self._open(file.seek(0, os.SEEK_END))
            file.seek(0)
            store.put(key, file, max_concurrency=_UPLOADS_AT_ONCE)

    def publish(self, table: str, draft: str, key: str) -> None:
        self._replace_claim(table, (draft, key))
        try:
            self._store.rename(draft, key)
        except FileNotFoundError:  # a new writer has finished the move
            raise self._taken() from None

    def remove(self, key: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._store.delete(key)

    def probe(self) -> None:
        """Fail now if a file could not be uploaded later."""
        self._store.put(key := f".{self._writer}.partial", b"")
        with contextlib.suppress(*self._errors()):  # the credentials may allow only writing
            self.remove(key)


def is_bucket(output: str) -> bool:
    scheme = match[1].lower() if (match := re.match(r"(\w+)://", output)) else None
    if scheme not in (None, "s3", "gs"):
        raise UsageError(f"an export can't be written to {scheme}://", hint="Use a path, s3:// or gs://.")
    return scheme is not None


def open_folder(output: str) -> Storage:
    return Bucket(output) if is_bucket(output) else Local(output)


@contextlib.contextmanager
def open_file(output: str) -> Iterator[IO[bytes]]:
    """One file or stream. A block that fails leaves the output as it was, unless that is a stream."""
    if output in ("-", "/dev/stdout"):
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    elif is_bucket(output):
        address, mark, options = output.partition("?")
        folder, _, key = address.rpartition("/")
        bucket = Bucket(folder + mark + options)
        with bucket.failures(), bucket.create(key) as file:
            bucket.probe()
            yield file
            bucket.keep(file, key)
    else:
        target = contextlib.nullcontext(output) if is_stream(output) else drafted(output)
        with Local(output).failures(), target as path, open(path, "wb") as file:
            yield file
