"""Where an export's files lie: a folder of this machine, or a bucket. In either, a file appears whole or not at all.

A key is a path below the place. Calls block, and a place can be pickled for a worker, which uses its own credentials.
"""

import contextlib
import fcntl
import functools
import os
import re
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, ClassVar

from headerlast.stream.errors import UnavailableError, UsageError
from headerlast.stream.kept_files import refuse_to_replace

# An upload holds this many parts of 5 MiB in memory.
_UPLOADS_AT_ONCE = 4


class Place(ABC):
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

    def claim(self, *folders: str) -> contextlib.AbstractContextManager[object]:
        """Make the place and its folders, and keep other writers out as far as that can be done."""
        return contextlib.nullcontext()

    def probe(self, key: str) -> None:
        """Fail now if a draft could not be published later. `key` is a unique name that may be used for the trial."""
        return

    @abstractmethod
    def names(self, folder: str, after: str = "") -> list[str]:
        """The files in a folder whose names sort after `after`, in order."""

    @abstractmethod
    def tail(self, key: str, size: int) -> bytes:
        """A file's last bytes, or all of a smaller one."""

    @abstractmethod
    def draft(self, key: str) -> IO[bytes]:
        """A new file to write. `key` is a unique name at which it may show until it is published."""

    @abstractmethod
    def publish(self, draft: IO[bytes], key: str) -> None: ...

    def discard(self, draft: IO[bytes]) -> None:
        with contextlib.suppress(OSError):
            draft.close()

    @abstractmethod
    def move(self, old: str, new: str) -> None: ...

    @abstractmethod
    def remove(self, key: str) -> None: ...


class Local(Place):
    def __init__(self, path: Path, name: str) -> None:
        self._root, self.name = path.absolute(), name

    @contextlib.contextmanager
    def claim(self, *folders: str) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            with self.failures():
                for folder in folders:
                    (self._root / folder).mkdir(parents=True, exist_ok=True)
                stack.callback(os.close, descriptor := os.open(self._root, os.O_RDONLY))
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UnavailableError(f"another export is writing to {self.name}") from None
            except OSError:  # some network file systems have no such lock
                pass
            yield

    def names(self, folder: str, after: str = "") -> list[str]:
        return sorted(name for name in os.listdir(self._root / folder) if name > after)

    def tail(self, key: str, size: int) -> bytes:
        with open(self._root / key, "rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - size, 0))
            return file.read()

    def draft(self, key: str) -> IO[bytes]:
        return open(self._root / key, "xb")

    def publish(self, draft: IO[bytes], key: str) -> None:
        with draft:
            draft.flush()
            os.fsync(draft.fileno())
        self.move(draft.name, key)

    def discard(self, draft: IO[bytes]) -> None:
        super().discard(draft)
        with contextlib.suppress(OSError):
            self.remove(draft.name)

    def move(self, old: str, new: str) -> None:
        os.replace(self._root / old, target := self._root / new)
        descriptor = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)  # so that a power cut can't keep a later file and lose this one
        finally:
            os.close(descriptor)

    def remove(self, key: str) -> None:
        (self._root / key).unlink(missing_ok=True)


class Bucket(Place):
    """A draft is a nameless file in the temporary folder, so that even a killed run leaves none behind."""

    _hint = "Check the address, ?region= and the credentials."

    def __init__(self, url: str) -> None:
        self._url, self.name = url, re.sub(r"//[^/]*@", "//", url.partition("?")[0].rstrip("/"))

    def __reduce__(self) -> tuple[Any, ...]:
        return Bucket, (self._url,)

    @functools.cached_property
    def _store(self) -> Any:
        from headerlast.stream.buckets import open_bucket

        return open_bucket(self._url, "folder")

    def _errors(self) -> tuple[type[Exception], ...]:
        from obstore.exceptions import BaseError

        return BaseError, OSError, ValueError

    def probe(self, key: str) -> None:
        self._store.put(key, b"")
        with contextlib.suppress(*self._errors()):  # the credentials may allow only writing
            self.remove(key)

    def names(self, folder: str, after: str = "") -> list[str]:
        pages = self._store.list(folder, offset=f"{folder}/{after}" if after else None)
        return sorted(item["path"].removeprefix(f"{folder}/") for page in pages for item in page)

    def tail(self, key: str, size: int) -> bytes:
        return bytes(self._store.get(key, options={"range": {"suffix": size}}).bytes())

    def draft(self, key: str) -> IO[bytes]:
        return tempfile.TemporaryFile()

    def publish(self, draft: IO[bytes], key: str) -> None:
        with draft:
            draft.seek(0)
            self._store.put(key, draft, max_concurrency=_UPLOADS_AT_ONCE)

    def move(self, old: str, new: str) -> None:
        self._store.rename(old, new)

    def remove(self, key: str) -> None:
        self._store.delete(key)


def scheme_of(target: str) -> str | None:
    scheme = match[1].lower() if (match := re.match(r"(\w+)://", target)) else None
    if scheme not in (None, "s3", "gs"):
        raise UsageError(f"an export can't be written to {scheme}://", hint="Use a path, s3:// or gs://.")
    return scheme


def open_place(target: str) -> Place:
    if scheme_of(target):
        return Bucket(target)
    refuse_to_replace(target)
    return Local(Path(target).expanduser(), target)


def place_of_file(target: str) -> tuple[Place, str]:
    """The place that a file lies in, and its key there. Messages name the file."""
    if not scheme_of(target):
        refuse_to_replace(target)
        path = Path(target).expanduser().resolve()  # a link keeps pointing at the file
        return Local(path.parent, target), path.name
    address, mark, options = target.partition("?")
    folder, _, key = address.rpartition("/")
    return Bucket(folder + mark + options), key
