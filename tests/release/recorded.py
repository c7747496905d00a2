"""The files that releases wrote, and the comparison of their answers with today's."""

import functools
import gzip
import io
import json
import re
import subprocess
import tarfile
from pathlib import Path

from tests.release.breaks import BREAKS
from tests.support.servers import postgres_folder


def recorded(name):
    """The bytes of a file such as "977d1fc/store.db"."""
    return gzip.decompress((Path(__file__).parent / f"{name}.gz").read_bytes())


def unpack(name):
    """Puts a file, or what an archive holds, in the current folder."""
    path = Path(Path(name).name)
    if path.suffix == ".tar":
        with tarfile.open(fileobj=io.BytesIO(recorded(name))) as archive:
            archive.extractall(filter="data")
    else:
        path.write_bytes(recorded(name))
    return path.name


def released_store(name, db):
    """Puts a store such as "977d1fc/store" in a database of either kind."""
    if db.startswith("postgresql:"):
        command = [postgres_folder() / "psql", "--quiet", "--set", "ON_ERROR_STOP=1", db]
        subprocess.run(command, input=recorded(f"{name}.sql"), check=True, stdout=subprocess.DEVNULL)
    else:
        Path(db).write_bytes(recorded(f"{name}.db"))
    return db


@functools.cache
def answers(release):
    return json.loads(recorded(f"{release}/promises.json"))


def set_aside(path, row):
    return any(b.rows and re.match(b.rows, f"{path} {row!r}") for b in BREAKS)


def differences(old, new, path=""):
    """Where `new` lacks or changes something of `old`. It may add keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [one for key in old for one in differences(old[key], new.get(key, "missing"), f"{path}/{key}")]
    if isinstance(old, list) and isinstance(new, list):
        old, new = ([row for row in rows if not set_aside(path, row)] for rows in (old, new))
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [one for n, pair in enumerate(zip(old, new)) for one in differences(*pair, f"{path}/{n}")]
    return [] if old == new else [f"{path}: {old!r:.200} became {new!r:.200}"]


def unexcused(found):
    return [one for one in found if not any(b.excuses and re.search(b.excuses, one) for b in BREAKS)]


def broken(path, new):
    """The unexcused differences from what a release answered, at a path such as "977d1fc/store/asked"."""
    release, *keys = path.split("/")
    return unexcused(differences(functools.reduce(dict.__getitem__, keys, answers(release)), new, path))
