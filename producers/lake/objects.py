"""Where a lake's objects lie: a folder, S3 or Google Cloud Storage, all through obstore. Calls block."""

import contextlib
import os
import re
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from obstore.exceptions import BaseError
from obstore.store import GCSStore, LocalStore, S3Store

from headerlast.producers.lake.layout import first_batch, ledgers_in, names_in
from headerlast.stream import limits
from headerlast.stream.errors import DataError, UnavailableError, UsageError

# With none of these set, a bucket is read anonymously, so that nothing waits on a metadata service.
_CREDENTIALS = {
    "s3": (
        "AWS_ACCESS_KEY_ID",
        "AWS_WEB_IDENTITY_TOKEN_FILE",
        "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
        "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    ),
    "gs": ("GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_SERVICE_ACCOUNT", "GOOGLE_SERVICE_ACCOUNT_KEY"),
}
_ENDPOINT = r"(?a)https?://([\w.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?(/[\w./-]*)?"
_RETRIES: Any = {"max_retries": 8, "retry_timeout": timedelta(minutes=2)}


def _open_bucket(url: str) -> S3Store | GCSStore:
    parts = urlsplit(url)
    options = dict(parse_qsl(parts.query))
    if not re.fullmatch(r"[\w.-]+", parts.netloc, re.ASCII) or not re.fullmatch(
        _ENDPOINT, options.get("endpoint", "http://x")
    ):
        raise UsageError(
            "the lake's URL has no valid bucket name or endpoint",
            hint="Credentials go in the environment, not in the URL.",
        )
    anonymous, pays = options.pop("anonymous", None), options.pop("requester_pays", "false")
    project = options.pop("project", None)
    if options.keys() - {"endpoint", "region"} or not {anonymous, pays} <= {None, "true", "false"}:
        raise UsageError(
            "a lake's URL takes only the options endpoint=URL, region=NAME, anonymous=true|false, "
            "requester_pays=true|false and project=ID"
        )
    if pays == "true" and anonymous == "true":
        raise UsageError("a requester that pays can't be anonymous")
    if bool(project) != (parts.scheme == "gs" and pays == "true") or not re.fullmatch(r"(?a)[\w.:-]*", project or ""):
        raise UsageError("a gs:// lake's requester_pays=true goes with project=ID, the project that is billed")
    found = pays == "true" or any(map(os.environ.get, _CREDENTIALS[parts.scheme]))
    signed = anonymous == "false" if anonymous else found
    settings: dict[str, Any] = {
        "prefix": parts.path.strip("/") or None,
        "skip_signature": not signed,
        "client_options": {"allow_http": True},
        "retry_config": _RETRIES,
    }
    if project:
        settings["client_options"]["default_headers"] = {"x-goog-user-project": project}
    elif pays == "true":
        settings["request_payer"] = True
    if parts.scheme == "s3":
        return S3Store(parts.netloc, **settings, **options)  # type: ignore[arg-type]
    if "endpoint" in options:
        settings["base_url"] = options["endpoint"]
    return GCSStore(parts.netloc, **settings)


class Objects:
    """Holds only its address when pickled, so that each worker uses its own credentials."""

    def __init__(self, location: str | Path) -> None:
        self._location = location
        self.name = str(location).partition("?")[0]
        with self._failures():
            self._store = LocalStore(location) if isinstance(location, Path) else _open_bucket(location)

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
