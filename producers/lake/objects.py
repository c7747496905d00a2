"""Where a lake's objects lie: a folder, S3 or Google Cloud Storage, all through obstore. Calls block."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from obstore.exceptions import BaseError
from obstore.store import LocalStore

from headerlast.producers.lake.layout import first_batch, ledgers_in, names_in
from headerlast.stream import limits
from headerlast.stream.buckets import open_bucket
from headerlast.stream.errors import DataError, UnavailableError


class Objects:
    """Holds only its address when pickled, so that each worker uses its own credentials."""

    def __init__(self, location: str | Path) -> None:
        self._location = location
        self.name = str(location).partition("?")[0]
        with self._failures():
            self._store = LocalStore(location) if isinstance(location, Path) else open_bucket(location, "lake")

    def __reduce__(self) -> tuple[Any, ...]:
        return Objects, (self._location.resolve() if isinstance(self._location, Path) else self._location,)

    @contextlib.contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError, ValueError) as error:
            hint = "Check the address, ?region= and the credentials." if isinstance(self._location, str) else None
            raise UnavailableError(f"can't read {self.name}: {str(error).splitlines()[0]}", hint=hint) from None

    def get(self, key: str) -> bytes | None:
        with self._failures():
            try:
                found = self._store.get(key)
            except FileNotFoundError:
                return None
            if found.meta["size"] > limits.MAX_LEDGER_BYTES:
                raise DataError(f"{self.name}/{key} is over the limit of 1 GiB for a batch")
            return found.bytes().to_bytes()

    def newest_key(self, after_key: str = "") -> str | None:
        """The first batch whose key sorts after `after_key`. This takes one page of a listing."""
        with self._failures():
            if isinstance(root := self._location, Path):  # obstore would walk all of a folder, unsorted
                return first_batch(lambda folder: names_in(root / folder), after_key)
            keys = (item["path"] for page in self._store.list(offset=after_key or None) for item in page)
            return next(filter(ledgers_in, keys), None)
