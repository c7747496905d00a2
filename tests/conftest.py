import os
from pathlib import Path

import pytest
from hypothesis import settings

from headerlast.producers import Emulator
from tests.support import servers

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
for name in (
    "HEADERLAST_DB",
    "HEADERLAST_SOURCE",
    "HEADERLAST_FILL_FROM",
    "HEADERLAST_HEADER",
    "AWS_ACCESS_KEY_ID",
    "GOOGLE_APPLICATION_CREDENTIALS",
):
    os.environ.pop(name, None)
# Commands buffer their output as they do for users, and each need not compile the package again.
for name in ("PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE"):
    os.environ.pop(name, None)
os.environ["NO_PROXY"] = os.environ["no_proxy"] = "127.0.0.1,localhost"

LEDGERS = Path(os.environ.get("HEADERLAST_LEDGERS", Path(__file__).parents[2] / "shared/ledgers")).resolve()


def missing(what):
    """.ci/run provides all that the tests need, so there a skip is a failure."""
    (pytest.fail if os.environ.get("HEADERLAST_NO_SKIPS") else pytest.skip)(what)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def missing_batches_fail_at_once(monkeypatch):
    monkeypatch.setattr("headerlast.producers.lake.source.BRIEF_SECONDS", 0)


@pytest.fixture(scope="session")
def ledgers():
    if not LEDGERS.is_dir():
        missing("there are no real ledgers: set HEADERLAST_LEDGERS")
    return LEDGERS


@pytest.fixture(scope="session")
def pubnet_store(ledgers, tmp_path_factory):
    from headerlast.producers import open_source
    from tests.support.building import run_ingest

    db = tmp_path_factory.mktemp("pubnet") / "pubnet.db"
    run_ingest(open_source(ledgers / "pubnet"), db, meters=["transfers"])
    return db


@pytest.fixture(scope="session")
def pubnet_contents(pubnet_store):
    from tests.support.stores import contents

    return contents(pubnet_store)


@pytest.fixture(scope="session")
def pubnet_lcms(ledgers):
    import gzip

    return {int(path.name[7:15]): gzip.decompress(path.read_bytes()) for path in sorted((ledgers / "pubnet").iterdir())}


@pytest.fixture(scope="session")
def postgres():
    if not servers.postgres_folder():
        missing("PostgreSQL is not installed")
    with servers.Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def s3():
    if not servers.minio_program():
        missing("MinIO is not installed")
    with servers.minio() as endpoint:
        yield endpoint


@pytest.fixture(params=["sqlite", "postgres"])
def db(request, tmp_path):
    """A place for a new store of each kind. A test that takes this is part of the stores' contract."""
    return (
        str(tmp_path / "store.db") if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()
    )


@pytest.fixture
def listed(in_scratch_folder):
    """The emulator's validators, in validators.toml."""
    Path("validators.toml").write_text(Emulator().validators())
