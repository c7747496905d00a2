"""The group of commands, and what becomes of their failures."""

import importlib
import io
import logging
import pkgutil
import re
import sys

import click

from headerlast.cli import commands
from headerlast.cli.running import tune_memory
from headerlast.cli.streams import OutputError, guard_streams
from headerlast.stream.errors import HeaderlastError
from headerlast.stream.text import printable


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="headerlast")
def program() -> None:
    """Stream Stellar ledgers with the header last: verify, archive and meter them as they close.

    To see it work: headerlast demo
    """


for module in pkgutil.iter_modules(commands.__path__, f"{commands.__name__}."):
    for name, command in vars(importlib.import_module(module.name)).items():
        if isinstance(command, click.Command) and not name.startswith("_"):  # those belong to a group
            program.add_command(command)


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        print(level + printable(record.getMessage()), file=sys.stderr, flush=True)


def _without_secrets(message: str) -> str:
    """A URL in the wrong place on the command line is quoted in the error, and may hold a password or key."""
    for argument in sys.argv[1:]:
        if url := re.search(r"(?i)(https?|postgres(?:ql)?)://(.*@)?[^/?]*(.+)?", argument):
            message = message.replace(url[0], f"{url[1]}://…") if url[2] or url[3] else message
    return message


def main() -> None:
    log = logging.getLogger("headerlast")
    log.addHandler(_StderrHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    tune_memory()
    guard_streams()
    try:
        try:
            sys.exit(program(prog_name="headerlast", standalone_mode=False))
        finally:
            sys.stdout.flush()
    except OutputError as error:
        if not error.reader_left:  # one that has read enough, such as `head`, is no failure
            sys.exit(f"error: {error}")
    except click.ClickException as error:
        error.show(shown := io.StringIO())
        print(_without_secrets(shown.getvalue()), end="", file=sys.stderr)
        sys.exit(error.exit_code)
    except click.Abort:
        sys.exit(1)
    except HeaderlastError as error:
        lines = [f"error: {_without_secrets(error.message)}", *(error.hint or "").splitlines()]
        print(*map(printable, lines), sep="\n", file=sys.stderr)
        sys.exit(error.exit_status)
    except OSError as error:
        sys.exit(f"error: {printable(str(error))}")
