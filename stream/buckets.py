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
_GOOGLE_ENDPOINT = "https://storage.googleapis.com"
_RETRIES: Any = {"max_retries": 8, "retry_timeout": timedelta(minutes=2)}
STALL_SECONDS = 30
# obstore's clock for a stall runs on while a body is sent, so an upload also gets the time that it takes at this
# rate. One that the network or the server stops taking is ended sooner, by the socket's own timeout.
_SLOWEST_UPLOAD_BYTES_PER_SECOND = 8192


def open_bucket(url: str, what: str, *, sending: int = 0) -> S3Store | GCSStore:
    """The objects below an `s3://` or `gs://` URL. Messages call the place `what`, such as "lake".

    What the URL says overrides the environment. For an upload, `sending` is its size in bytes.
    """
    parts = urlsplit(url)
    options = dict(parse_qsl(parts.query))
    endpoint, region = options.pop("endpoint", None), options.pop("region", None)
    anonymous, pays = options.pop("anonymous", None), options.pop("requester_pays", "false")
    project, google = options.pop("project", None), parts.scheme == "gs"
    if not re.fullmatch(r"[\w.-]+", parts.netloc, re.ASCII) or (endpoint and not re.fullmatch(_ENDPOINT, endpoint)):
        raise UsageError(
            f"the {what}'s URL has no valid bucket name or endpoint",
            hint="Credentials go in the environment, not in the URL.",
        )
    if options or not {anonymous, pays} <= {None, "true", "false"}:
        raise UsageError(
            f"a {what}'s URL takes only the options endpoint=URL, region=NAME, anonymous=true|false, "
            "requester_pays=true|false and project=ID"
        )
    if pays == "true" and anonymous == "true":
        raise UsageError("a requester that pays can't be anonymous")
    if bool(project) != (google and pays == "true") or not re.fullmatch(r"(?a)[\w.:-]*", project or ""):
        raise UsageError(f"a gs:// {what}'s requester_pays=true goes with project=ID, the project that is billed")
    # S3's signature is of use to nobody but the server that it was made for. Google's token is of use to anyone.
    foreign = google and endpoint and not re.match(r"https://[\w.-]+\.googleapis\.com(/|$)", endpoint)
    found = not foreign and any(map(os.environ.get, _CREDENTIALS[parts.scheme]))
    signed = anonymous == "false" if anonymous else found or pays == "true"
    stall = timedelta(seconds=STALL_SECONDS + sending // _SLOWEST_UPLOAD_BYTES_PER_SECOND)
    # The limit on a whole request can't be turned off.
    client: Any = {"allow_http": True, "read_timeout": stall, "timeout": timedelta(days=365)}
    settings: dict[str, Any] = {"prefix": parts.path.strip("/") or None, "skip_signature": not signed}
    if google and signed:
        client |= {"default_headers": {"x-goog-user-project": project}} if project else {}
        settings |= {"base_url": endpoint} if endpoint else {}
        return GCSStore(parts.netloc, client_options=client, retry_config=_RETRIES, **settings)
    # Google's client loads the environment's credentials even if it won't use them, and its server speaks S3 too.
    if endpoint := endpoint or (_GOOGLE_ENDPOINT if google else None):
        settings |= {"endpoint": endpoint, "aws_endpoint_url_s3": endpoint}
    if not signed:  # so that what the environment sets for other buckets is not even checked
        settings |= {"access_key_id": "unused", "secret_access_key": "unused"}
        settings |= {"virtual_hosted_style_request": False} if endpoint else {}
    settings |= {"region": region} if region else {}
    settings |= {"request_payer": True} if pays == "true" else {}
    return S3Store(parts.netloc, client_options=client, retry_config=_RETRIES, **settings)
