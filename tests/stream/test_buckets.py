"""What a bucket's URL says holds whatever the environment says, and only a stall is a timeout."""

import contextlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from obstore.exceptions import BaseError

from headerlast.stream import buckets
from headerlast.stream.buckets import open_bucket

PIECE, PIECES = 65536, 10


@contextlib.contextmanager
def bucket(pause=0):
    """Every object has so many pieces, and each takes `pause` seconds either way. Gives the URL and the requests."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *arguments):
            pass

        def begin(self, size):
            seen.append((self.path, self.headers))
            self.send_response(200)
            self.send_header("ETag", '"1"')
            self.send_header("Last-Modified", self.date_time_string())
            self.send_header("Content-Length", str(size))
            self.end_headers()

        def do_GET(self):
            self.begin(PIECE * PIECES)
            with contextlib.suppress(ConnectionError):
                for _ in range(PIECES):
                    time.sleep(pause)
                    self.wfile.write(bytes(PIECE))

        def do_PUT(self):
            for _ in range(PIECES):
                time.sleep(pause)
                self.rfile.read(PIECE)
            self.begin(0)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", seen
        finally:
            server.shutdown()


def size(url):
    return len(open_bucket(url, "lake").get("key").bytes())


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(buckets, "STALL_SECONDS", 1)
    monkeypatch.setattr(buckets, "_RETRIES", {"max_retries": 0})
    monkeypatch.setenv("AWS_TIMEOUT", "1s")  # obstore's limit on a whole request, which is 30 s by default


def test_a_slow_transfer_is_no_stall(impatient):
    with bucket(pause=0.12) as (endpoint, seen):
        url = f"s3://b?anonymous=true&endpoint={endpoint}"
        assert size(url) == PIECE * PIECES
        open_bucket(url, "folder", sending=PIECE * PIECES).put("key", bytes(PIECE * PIECES))
    assert len(seen) == 2


def test_a_download_that_stalls_fails(impatient):
    with bucket(pause=3) as (endpoint, _), pytest.raises(BaseError, match="(?i)timed? ?out"):
        size(f"s3://b?anonymous=true&endpoint={endpoint}")


@pytest.mark.slow
def test_an_upload_that_stalls_fails_long_before_its_size_would_allow(impatient):
    with bucket(pause=3600) as (endpoint, _), pytest.raises(BaseError, match="(?i)timed? ?out"):
        store = open_bucket(f"s3://b?anonymous=true&endpoint={endpoint}", "folder", sending=30 << 20)
        store.put("key", bytes(30 << 20), use_multipart=False)


@pytest.mark.parametrize("scheme", ["s3", "gs"])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("GOOGLE_APPLICATION_CREDENTIALS", "other.json"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "absent.json"),
        ("GOOGLE_SERVICE_ACCOUNT", "absent.json"),
        ("GOOGLE_SERVICE_ACCOUNT_KEY", "{}"),
        ("AWS_ACCESS_KEY_ID", "with no secret"),
        ("AWS_VIRTUAL_HOSTED_STYLE_REQUEST", "true"),
    ],
)
def test_settings_for_other_buckets_do_not_touch_an_anonymous_one(scheme, name, value, monkeypatch):
    Path("other.json").write_text('{"type": "external_account"}')
    monkeypatch.setenv(name, value)
    with bucket() as (endpoint, seen):
        assert size(f"{scheme}://b/p?anonymous=true&endpoint={endpoint}") == PIECE * PIECES
    assert [(path, headers["authorization"]) for path, headers in seen] == [("/b/p/key", None)]


@pytest.mark.parametrize("name", ["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"])
def test_the_urls_endpoint_and_region_override_the_environments(name, monkeypatch):
    for setting in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION", "AWS_DEFAULT_REGION"):
        monkeypatch.setenv(setting, "dummy")
    with bucket() as (named, seen), bucket() as (other, unseen):
        monkeypatch.setenv(name, other)
        size(f"s3://b?endpoint={named}&region=mine")
        assert "/mine/s3/" in seen[0][1]["authorization"] and not unseen
        size("s3://b")
        assert len(seen) == len(unseen) == 1


def test_googles_token_goes_to_another_server_only_when_asked(monkeypatch):
    from cryptography.hazmat.primitives import serialization as forms
    from cryptography.hazmat.primitives.asymmetric import rsa

    key = rsa.generate_private_key(65537, 2048)
    pem = key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption()).decode()
    account = {"private_key": pem, "private_key_id": "1", "client_email": "dummy@example.org"}
    monkeypatch.setenv("GOOGLE_SERVICE_ACCOUNT_KEY", json.dumps(account))  # such a key signs its own tokens
    with bucket() as (endpoint, seen):
        size(f"gs://b?endpoint={endpoint}")
        size(f"gs://b?endpoint={endpoint}&anonymous=false")
    assert [headers.get("authorization", "")[:6] for _, headers in seen] == ["", "Bearer"]
