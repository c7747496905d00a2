"""Real servers on free loopback ports."""

import contextlib
import itertools
import json
import os
import shutil
import socket
import subprocess
import tempfile
import threading
from pathlib import Path

import httpx
import psycopg

from tests.support.processes import await_line, free_port, wait_until

PASSWORD = "s3cret-Passw0rd"
S3_KEYS = {"access_key_id": "headerlast", "secret_access_key": "only-for-tests"}


def postgres_folder():
    on_path = shutil.which("pg_ctl")
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl")) or ([Path(on_path)] if on_path else [])
    return found[-1].parent if found else None


class Postgres:
    def __init__(self, settings="-c fsync=off"):
        self.port, self.settings = free_port(), settings
        self.names = (f"store{number}" for number in itertools.count())
        self.user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="headerlast-postgres-"))
        (self.folder / "password").write_text(PASSWORD)
        if self.user:
            shutil.chown(self.folder, self.user)
        self.run(
            "initdb",
            "-U",
            "meter",
            "-A",
            "password",
            "--pwfile=password",
            "-E",
            "UTF8",
            "--no-sync",
            "--no-locale",
        )
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()
        shutil.rmtree(self.folder)

    def run(self, program, *arguments):
        command = [postgres_folder() / program, "-D", "data", *arguments]
        subprocess.run(command, cwd=self.folder, user=self.user, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        self.run(
            "pg_ctl",
            "-w",
            "-l",
            "log",
            "-o",
            f"-h 127.0.0.1 -p {self.port} -k {self.folder} {self.settings}",
            "start",
        )

    def stop(self):
        self.run("pg_ctl", "-w", "-m", "immediate", "stop")

    def url(self, name):
        return f"postgresql://meter:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def new_database(self):
        name = next(self.names)
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    @contextlib.contextmanager
    def pooled(self, url, mode):
        """The URL of that database through a PgBouncer."""
        port = free_port()
        (self.folder / "users").write_text(f'"meter" "{PASSWORD}"\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
            f"listen_port = {port}\nunix_socket_dir =\nauth_type = plain\nauth_file = users\npool_mode = {mode}\n"
        )
        command = [pgbouncer_program(), "pgbouncer.ini"]
        with subprocess.Popen(command, cwd=self.folder, user=self.user, stderr=subprocess.PIPE) as pooler:
            try:
                await_line(pooler.stderr, "process up")
                yield url.replace(f":{self.port}", f":{port}")
            finally:
                pooler.kill()


def pgbouncer_program():
    return shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")


def minio_program():
    return shutil.which("minio")


@contextlib.contextmanager
def minio():
    """The endpoint of an S3 server with one bucket, `lakes`. Anyone may read what is under `public`."""
    port = free_port()
    endpoint = f"http://127.0.0.1:{port}"
    settings = {
        "MINIO_ROOT_USER": S3_KEYS["access_key_id"],
        "MINIO_ROOT_PASSWORD": S3_KEYS["secret_access_key"],
    }
    settings |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}

    def is_ready():
        with contextlib.suppress(httpx.HTTPError):
            return httpx.get(f"{endpoint}/minio/health/cluster").is_success

    with tempfile.TemporaryDirectory() as folder:
        command = [
            minio_program(),
            "server",
            "--quiet",
            "--address",
            f"127.0.0.1:{port}",
            "--certs-dir",
            f"{folder}/certs",
            f"{folder}/data",
        ]
        with subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.DEVNULL) as server:
            try:
                wait_until(is_ready)
                _make_bucket(endpoint)
                yield endpoint
            finally:
                server.kill()


def _make_bucket(endpoint):
    import boto3

    keys = {f"aws_{name}": value for name, value in S3_KEYS.items()}
    client = boto3.client("s3", endpoint_url=endpoint, region_name="us-east-1", **keys)
    client.create_bucket(Bucket="lakes")
    allow = {"Effect": "Allow", "Principal": {"AWS": ["*"]}}
    statements = [
        allow | {"Action": ["s3:GetObject"], "Resource": ["arn:aws:s3:::lakes/public*"]},
        allow | {"Action": ["s3:ListBucket"], "Resource": ["arn:aws:s3:::lakes"]},
    ]
    client.put_bucket_policy(Bucket="lakes", Policy=json.dumps({"Version": "2012-10-17", "Statement": statements}))


class Proxy:
    """Relays TCP to a loopback port. `tamper(connection, upstream, data)` may cut a connection by returning
    (the bytes to pass first, True)."""

    def __init__(self, port, tamper):
        self.target, self.tamper = port, tamper
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self.connections = 0

    def __enter__(self):
        threading.Thread(target=self.accept, daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                server = socket.create_connection(("127.0.0.1", self.target))
                for ends in ((client, server, True), (server, client, False)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self.relay, args=(self.connections, *ends), daemon=True).start()
                self.connections += 1

    def relay(self, connection, source, sink, upstream):
        with contextlib.suppress(OSError):
            cut = False
            while not cut and (data := source.recv(65536)):
                data, cut = self.tamper(connection, upstream, data)
                sink.sendall(data)
        for end in (source, sink):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        source.close()
