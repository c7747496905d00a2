import os
import subprocess
import zipfile
from pathlib import Path

import stellar_sdk

from tests.support.building import emulated, encode
from tests.support.processes import COMMAND, cli


def with_zipped_sdk(*patterns):
    """An environment in which the SDK is found in a zip archive of these files."""
    folder = Path(stellar_sdk.__file__).parent
    with zipfile.ZipFile("sdk.zip", "w") as archive:
        for path in (path for pattern in patterns for path in folder.glob(pattern)):
            archive.write(path, path.relative_to(folder.parent))
    Path("chain").write_bytes(encode(emulated(2)))
    return os.environ | {"PYTHONPATH": "sdk.zip"}


def test_the_types_are_read_from_a_zipped_sdk():
    assert "verified 2 ledgers" in cli("verify", "chain", env=with_zipped_sdk("**/*.py")).stdout


def test_an_sdk_without_its_source_is_blamed_and_not_the_input():
    done = subprocess.run([*COMMAND, "verify", "chain"], env=with_zipped_sdk("__init__.py"), capture_output=True)
    assert done.returncode == 1 and b"Error: stellar-sdk is installed without its .py files" in done.stderr
