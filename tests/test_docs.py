"""The manual's examples run and print what it shows. In output, `…` stands for any text."""

import importlib
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from headerlast.cli.program import program
from tests.support.processes import without_progress

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
MANUAL = "\n".join(page.read_text() for page in PAGES)
BLOCK = re.compile(r"(?:<!-- (\S+) -->\n)?```(\w+)\n(.*?)```", re.DOTALL)


def shell(command):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "timeout": 100}
    done = subprocess.run(["bash", "-o", "pipefail", "-c", command], env=environment, **options)
    assert bool(done.returncode) == bool(re.search("(?mi)^error:", done.stdout)), (command, done)
    return without_progress(done.stdout)


def run_blocks(page):
    """Runs a page's examples, and gives each command with what the page shows and what it printed."""
    for file_name, language, body in BLOCK.findall(page.read_text()):
        if file_name:
            Path(file_name).write_text(body)
        elif language == "python":
            subprocess.run([sys.executable, "-c", body], check=True, timeout=100)
        elif language == "console":
            for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", body, re.MULTILINE):
                yield command, shown, shell(command)


@pytest.mark.parametrize(
    "page", [PAGES[0], *(pytest.param(page, marks=pytest.mark.slow) for page in PAGES[1:])], ids=lambda page: page.name
)
def test_a_pages_examples_run(page):
    for _, shown, printed in run_blocks(page):
        assert re.fullmatch(".*".join(map(re.escape, shown.split("…"))), printed, re.DOTALL), printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings]


def test_commands_that_need_a_network_at_least_parse(monkeypatch):
    monkeypatch.setenv("HEADERLAST_SOURCE", "ledgers/")
    blocks = [body for _, language, body in BLOCK.findall(MANUAL) if language in ("sh", "ini")]
    lines = re.findall(r"headerlast (\w+) ([^|&#\n]*)", "".join(blocks).replace("\\\n", ""))
    assert len(lines) > 4
    for name, arguments in lines:
        program.commands[name].make_context(name, shlex.split(arguments))


@pytest.mark.parametrize("name", program.commands)
def test_each_command_is_in_the_manual_and_its_help_has_an_example(name):
    assert f"| `headerlast {name}" in MANUAL
    arguments = re.search(rf"Example: headerlast {name}([^|]*)", program.commands[name].help)[1]
    program.commands[name].make_context(name, shlex.split(arguments))


@pytest.mark.parametrize("package", ["stream", "producers", "consumers"])
def test_each_public_name_has_a_docstring(package):
    module = importlib.import_module(f"headerlast.{package}")
    assert [name for name in module.__all__ if not getattr(module, name).__doc__] == []


@pytest.mark.parametrize("package", ["stream", "producers", "consumers"])
def test_each_public_name_is_in_the_manual(package):
    """As code: between backticks, or imported by an example."""
    prose = BLOCK.sub("", MANUAL)
    shown = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", prose) + re.findall(r"import (.*)", MANUAL))))
    assert set(importlib.import_module(f"headerlast.{package}").__all__) - shown == set()


def test_help_shows_each_whole_summary_and_completion_works():
    shown = " ".join(shell("headerlast --help").split())
    for name, command in program.commands.items():
        assert f" {name} {' '.join(command.help.split()).partition('. ')[0]}" in shown
    assert "..." not in shell("headerlast meter --help").partition("Commands:")[2]
    completed = shell("_HEADERLAST_COMPLETE=bash_complete COMP_WORDS='headerlast ingest --fi' COMP_CWORD=2 headerlast")
    assert completed == "plain,--fill-from\n"
