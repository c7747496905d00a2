import io
from pathlib import Path

import pytest

from headerlast.cli.streams import _Output


def test_an_interrupt_right_after_a_write_repeats_no_output():
    class Interrupted(io.FileIO):
        def write(self, data):
            written = super().write(data)
            if self.tell() == written:
                raise KeyboardInterrupt
            return written

    class Output(_Output, Interrupted):
        pass

    with io.BufferedWriter(Output("printed", "w")) as output, pytest.raises(KeyboardInterrupt):
        output.write(b"a row\n")
        output.flush()
    assert Path("printed").read_bytes() == b"a row\n"
