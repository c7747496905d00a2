"""Where a lake's objects lie, and how its ends and holes are found there without listing it all. Calls block."""

import contextlib
import itertools
import json
import re
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode

import msgspec
from obstore.exceptions import BaseError
from obstore.store import LocalStore

from headerlast.producers.lake.layout import CONFIG_KEY, NAME, SUFFIXES, Layout, first_batch, ledgers_in, names_in
from headerlast.producers.retrying import PassingError, Retries
from headerlast.producers.web import HttpClient, TooLargeError
from headerlast.stream import limits
from headerlast.stream.buckets import open_bucket
from headerlast.stream.errors import DataError, UnavailableError, UsageError
from headerlast.stream.source import FIRST_LEDGER

# What a URL says in place of a `.config.json`.
_LAYOUT_OPTIONS = ("ledgers_per_batch", "batches_per_partition")
# Without a listing, an end is told from a hole by looking so many batches beyond it, at every so many looks.
_BEYOND = [2**power for power in range(1, 11)]
_LOOKS = 60
_FOLDER_HINT = "Name the folder or prefix that holds it."


class Objects(ABC):
    name: str
    retries: Retries
    paths: Sequence[Path] = ()
    _layout: Layout | None = None
    _layout_hint = _FOLDER_HINT

    @abstractmethod
    def get(self, key: str) -> bytes | None: ...

    @abstractmethod
    def newest_key(self) -> str | None:
        """The newest batch that a listing shows."""

    @abstractmethod
    def last_ledger(self, near: int | None) -> int | None:
        """`near` is a ledger that the lake probably holds, or comes to next."""

    @abstractmethod
    def next_held(self, low: int, last: int) -> int:
        """The first ledger from `low` on that the lake holds, given that it holds `last`."""

    def layout(self) -> Layout:
        self._layout = self._layout or self._read_layout()
        return self._layout

    def _read_layout(self) -> Layout:
        """A lake from before `.config.json` shows its layout in any key, and its network in its ledgers."""
        if (config := self.get(CONFIG_KEY)) is not None:
            try:
                return msgspec.convert(json.loads(config), Layout)
            except ValueError as error:
                raise DataError(f"{self.name}/{CONFIG_KEY} does not describe a lake: {error}") from None
        if layout := Layout.of_key(self.newest_key() or ""):
            return layout
        raise UnavailableError(f"{self.name} has no {CONFIG_KEY}, and no batch of ledgers", hint=self._layout_hint)

    def _too_large(self, key: str) -> DataError:
        return DataError(f"{self.name}/{key} is over the limit of 1 GiB for a batch")


class ListedObjects(Objects):
    """A folder or a bucket. Keys sort newest first, so one page of a listing gives the newest batch before any ledger.

    It holds only its address when pickled, so that each worker uses its own credentials.
    """

    def __init__(self, location: str | Path, patient: bool) -> None:
        self._location, self._patient = location, patient
        self.name = str(location).partition("?")[0]
        self.paths = [location] if isinstance(location, Path) else []
        self.retries = Retries(self.name, patient=patient)
        with self._failures():
            self._store = LocalStore(location) if isinstance(location, Path) else open_bucket(location, "lake")

    def __reduce__(self) -> tuple[Any, ...]:
        location = self._location.resolve() if isinstance(self._location, Path) else self._location
        return ListedObjects, (location, self._patient)

    @contextlib.contextmanager
    def _failures(self) -> Iterator[None]:
        """obstore has made its own few tries by now, so only waiting without end is left."""
        try:
            yield
        except (BaseError, OSError, ValueError) as error:
            cause = str(error).partition("\n")[0]
            if self._patient and self.retries.answered:
                raise PassingError(cause) from None
            hint = "Check the address, ?region= and the credentials." if isinstance(self._location, str) else None
            raise UnavailableError(f"can't read {self.name}: {cause}", hint=hint) from None

    def get(self, key: str) -> bytes | None:
        @self._failures()
        def attempt() -> bytes | None:
            try:
                found = self._store.get(key)
            except FileNotFoundError:
                return None
            if found.meta["size"] > limits.MAX_LEDGER_BYTES:
                raise self._too_large(key)
            return found.bytes().to_bytes()

        return self.retries.run(attempt)

    def newest_key(self, after_key: str = "") -> str | None:
        @self._failures()
        def attempt() -> str | None:
            if isinstance(root := self._location, Path):  # obstore would walk all of a folder, unsorted
                return first_batch(lambda folder: names_in(root / folder), after_key)
            keys = (item["path"] for page in self._store.list(offset=after_key or None) for item in page)
            return next(filter(ledgers_in, keys), None)

        return self.retries.run(attempt)

    def last_ledger(self, near: int | None) -> int | None:
        ledgers = ledgers_in(self.newest_key() or "")
        return ledgers[-1] if ledgers else None

    def next_held(self, low: int, last: int) -> int:
        def reached(ledger: int) -> bool:
            after_key = self.layout().stems(self.layout().batch_of(ledger).stop)[0] + "~"
            ledgers = ledgers_in(self.newest_key(after_key) or "")
            return ledgers is not None and ledgers.stop > low

        return _first(range(low, last), reached)


class WebObjects(Objects):
    """A web server, which has index pages at best. Single keys are asked for, outwards from a batch that is there."""

    _layout_hint = "{} If there is none, add ?{}=N&{}=N to the URL.".format(_FOLDER_HINT, *_LAYOUT_OPTIONS)

    def __init__(self, url: str, headers: Mapping[str, str], patient: bool) -> None:
        self._web = HttpClient("the lake", url, headers, patient=patient)
        self._arguments = url, dict(headers), patient
        self.name, self.retries = f"{self._web.name}/…", self._web.retries
        self._root = self._web.url
        query = dict(parse_qsl(self._root.query.decode()))
        if any(sizes := [query.pop(option, "") for option in _LAYOUT_OPTIONS]):
            if not all(re.fullmatch(r"[1-9][0-9]{0,8}", size) for size in sizes):
                raise UsageError(f"a lake's URL needs both {' and '.join(_LAYOUT_OPTIONS)}, as numbers from 1")
            self._layout = Layout(None, int(sizes[0]), int(sizes[1]))
            self._root = self._root.copy_with(query=urlencode(query).encode() or None)
        self.surely_a_lake = bool(self._layout) or self._root.path.endswith(f"/{CONFIG_KEY}")
        self._last_key: str | None = None  # the last that the server gave
        self._newest_batch: int | None = None
        self._looks = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return WebObjects, self._arguments

    def get(self, key: str, method: str = "GET") -> bytes | None:
        return self.retries.run(lambda: self._ask(method, key))

    def _ask(self, method: str, key: str) -> bytes | None:
        url = self._root.copy_with(path=f"{self._root.path.removesuffix(CONFIG_KEY).rstrip('/')}/{key}")
        try:
            reply = self._web.ask(method, url, limits.MAX_LEDGER_BYTES, expected=(403, 404, 410))
        except TooLargeError:
            raise self._too_large(key) from None
        if isinstance(reply, bytes):
            self._last_key = key
            return reply
        # A bucket that may not be listed says 403 for a key that it lacks, but so does a server that has shut us out.
        if reply == 403 and (known := self._last_key) and (key == known or self._ask("HEAD", known) is None):
            raise PassingError("it does not give its files any more: HTTP 403")
        return None

    def newest_key(self) -> str | None:
        return first_batch(
            lambda folder: {name.decode() for name in re.findall(NAME.encode(), self.get(folder) or b"")}
        )

    def _has(self, batch: int) -> bool:
        first = batch * self.layout().ledgers_per_batch
        stems = self.layout().stems(first) if 0 <= first < 2**32 else []
        return any(self.get(stem + suffix, "HEAD") is not None for suffix in SUFFIXES for stem in stems)

    def _any_batch(self, near: int) -> int:
        size = self.layout().ledgers_per_batch
        batch = near // size
        if (found := next(filter(self._has, [batch, batch - 1]), None)) is not None:
            return found
        if ledgers := ledgers_in(self.newest_key() or ""):
            return ledgers.start // size
        around = (batch + sign * step for step in _BEYOND for sign in (-1, 1))
        if (found := next(filter(self._has, [FIRST_LEDGER // size, *around]), None)) is not None:
            return found
        raise UsageError(
            f"the lake {self.name} can't be listed, and has no ledger near {near}",
            hint="Pass `start=` with the number of a ledger that it holds.",
        )

    def last_ledger(self, near: int | None) -> int | None:
        ahead: int | None = self._any_batch(near or FIRST_LEDGER) if self._newest_batch is None else self._newest_batch
        thorough, self._looks = self._looks % _LOOKS == 0, self._looks + 1
        while (batch := ahead) is not None:
            step = next(2**power for power in itertools.count() if not self._has(batch + 2**power))
            end = _first(range(batch + step // 2 + 1, batch + step), lambda other: not self._has(other))
            self._newest_batch = last = end - 1
            ahead = next(filter(self._has, [last + step for step in _BEYOND]), None) if thorough else None
        return (last + 1) * self.layout().ledgers_per_batch - 1

    def next_held(self, low: int, last: int) -> int:
        size = self.layout().ledgers_per_batch
        batch, top = low // size, last // size
        reach = next(r for r in (2**p - 1 for p in itertools.count()) if batch + r >= top or self._has(batch + r))
        return max(_first(range(batch + reach // 2, min(batch + reach, top)), self._has) * size, low)


def _first(numbers: range, holds: Callable[[int], bool]) -> int:
    """The first number from which on something holds, or the one after them all."""
    return numbers.start + bisect_left(numbers, True, key=holds)
