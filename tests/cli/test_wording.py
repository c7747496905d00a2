"""The library names options as Python does, and the command line words them as its flags."""

import ast
import re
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


def library_nodes():
    root = Path(__file__).parents[2]
    for package in ("stream", "producers", "consumers"):
        for path in sorted((root / package).rglob("*.py")):
            yield from ((path.relative_to(root), node) for node in ast.walk(ast.parse(path.read_bytes())))


def test_the_library_names_no_flag_and_edits_no_error_that_it_caught():
    found = []
    for path, node in library_nodes():
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            # A whole command line, such as pip's or another of ours, may have flags.
            text = re.sub(r"(pip install|headerlast) [^`\n]*", "", node.value)
            found += [f"{path}:{node.lineno}: {flag}" for flag in re.findall(r"(?<![\w-])--[a-z]{2,}", text)]
        elif isinstance(node, ast.ExceptHandler) and node.name:
            edits = re.findall(rf"\b{node.name}\.(?:hint|args) \+?= ", ast.unparse(node))
            found += [f"{path}:{node.lineno}: {edit}" for edit in edits]
    assert found == []
