"""The group of commands, and what becomes of their failures."""

import io
import logging
import re
import sys

import click

from headerlast.cli.commands import archive, billing, demo, ingest, meter, produce, reading, serve, store
from headerlast.cli.running import tune_memory
from headerlast.cli.streams import OutputError, guard_streams
from headerlast.stream.errors import HeaderlastError, reworded
from headerlast.stream.text import printable

_SECTIONS = {
    "Read ledgers": (reading.verify, reading.inspect, reading.export, produce.convert),
    "Keep a store": (ingest.ingest, store.status, store.check, store.backup, store.restore),
    "Query a store": (archive.tx, archive.history, archive.events, serve.serve),
    "Bill from meters": (
        billing.volume,
        billing.statement,
        billing.readings,
        billing.rejected,
        billing.series,
        meter.meter,
    ),
    "Produce a stream": (demo.demo, produce.emulate, produce.replay),
}


class _Sectioned(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """A summary that is too long for its line goes on in the next, where click would cut it off."""
        width = max(map(len, self.commands))
        for title, commands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{c.name:{width}}", c.get_short_help_str(sys.maxsize)) for c in commands])


@click.group(
    cls=_Sectioned,
    commands=[command for commands in _SECTIONS.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog='\b\nFor completion in bash, put this in ~/.bashrc:\neval "$(_HEADERLAST_COMPLETE=bash_source headerlast)"',
)
@click.version_option(package_name="headerlast")
def program() -> None:
    """Stream Stellar ledgers with the header last: verify, archive and meter them as they close.

    To see it work: headerlast demo
    """


def _flag(name: str, value: str) -> str:
    """How the running command spells one of the library's options."""
    context = click.get_current_context(silent=True)
    command: click.Command = context.command if context else program
    for argument in () if context else sys.argv[1:]:  # an error has left the command's context by now
        command = getattr(command, "commands", {}).get(argument, command)
    option = next((one for one in command.params if one.name == name and isinstance(one, click.Option)), None)
    flag = option.opts[-1] if option else f"--{name.replace('_', '-')}"
    return {"": flag, "True": flag, "False": f"--no-{flag[2:]}"}.get(value, f"{flag} {value}")


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        print(level + printable(reworded(record.getMessage(), _flag)), file=sys.stderr, flush=True)


def _without_secrets(message: str) -> str:
    """A URL in the wrong place on the command line is quoted in the error, and may hold a password or key."""
    for argument in sys.argv[1:]:
        if url := re.search(r"(?i)(https?|postgres[\w+]*)://(.*@)?[^/?]*(.+)?", argument):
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
        print(*(printable(reworded(line, _flag)) for line in lines), sep="\n", file=sys.stderr)
        sys.exit(error.exit_status)
    except OSError as error:
        sys.exit(f"error: {printable(str(error))}")
