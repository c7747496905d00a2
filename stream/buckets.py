"""Object storage by its URL, for the lakes that are read and the exports that are written."""

import os
import re
from datetime import timedelta
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from obstore.store import GCSStore, S3Store

from headerlast.stream.errors import UsageError

# With none of these set, a bucket is used anonymously, so that nothing waits on a metadata service.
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


def open_bucket(url: str, what: str) -> S3Store | GCSStore:
    """The objects below an `s3://` or `gs://` URL. Messages call the place `what`, such as "lake"."""
    parts = urlsplit(url)
    options = dict(parse_qsl(parts.query))
    if not re.fullmatch(r"[\w.-]+", parts.netloc, re.ASCII) or not re.fullmatch(
        _ENDPOINT, options.get("endpoint", "http://x")
    ):
        raise UsageError(
            f"the {what}'s URL has no valid bucket name or endpoint",
            hint="Credentials go in the environment, not in the URL.",
        )
    anonymous, pays = options.pop("anonymous", None), options.pop("requester_pays", "false")
    project = options.pop("project", None)
    if options.keys() - {"endpoint", "region"} or not {anonymous, pays} <= {None, "true", "false"}:
        raise UsageError(
            f"a {what}'s URL takes only the options endpoint=URL, region=NAME, anonymous=true|false, "
            "requester_pays=true|false and project=ID"
        )
    if pays == "true" and anonymous == "true":
        raise UsageError("a requester that pays can't be anonymous")
    if bool(project) != (parts.scheme == "gs" and pays == "true") or not re.fullmatch(r"(?a)[\w.:-]*", project or ""):
        raise UsageError(f"a gs:// {what}'s requester_pays=true goes with project=ID, the project that is billed")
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
