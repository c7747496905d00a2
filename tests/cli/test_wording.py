"""The library names options as Python does, and the command line words them as its flags."""

from pathlib import Path

import pytest

from headerlast.consumers import read
from headerlast.producers import open_source
from headerlast.stream import GapError
from tests.support.building import emulated, encode
from tests.support.processes import cli


def test_each_caller_is_told_of_its_own_options():
    first, _, third = emulated(3)
    Path("holed").write_bytes(encode([first, third]))
    with pytest.raises(GapError, match="`fill_from=`.\n.*`start=3` and `end=3`"):
        list(read(open_source("holed")))
    said = cli("verify", "holed", expect=3).stderr
    assert "with --fill-from.\n" in said and "--start 3 and --end 3" in said and "`" not in said
