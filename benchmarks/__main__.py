"""Runs the benchmarks, or those named. Each prints its figures, and whether they meet its targets."""

import argparse
import compileall
import importlib
import os
import platform
import sys
import time
import traceback
from importlib.metadata import version
from pathlib import Path

import headerlast.cli
from benchmarks import release, report
from headerlast.cli.running import tune_memory

NAMES = tuple(sorted(path.stem for path in Path(__file__).parent.glob("*.py") if "\ndef run(" in path.read_text()))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
    parser.add_argument("--against", metavar="PYTHON", help="the Python of an environment with an earlier release")
    options = parser.parse_args()
    names = options.names or NAMES
    if options.against:
        os.environ[release.VARIABLE] = options.against
    if unknown := set(names) - set(NAMES):
        parser.error(f"there is no benchmark {unknown.pop()}")
    packages = ", ".join(f"{name} {version(name)}" for name in ("stellar-sdk", "apsw", "trio"))
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, {packages}")
    # An installed release comes with its byte code, and a checkout may have none yet.
    for package in ("stream", "producers", "consumers", "cli"):
        compileall.compile_dir(Path(headerlast.cli.__file__).parents[1] / package, quiet=1)
    tune_memory()  # as the commands do
    failed = [name for name in names if not _run(name)]
    print(f"\n{len(report.MET)} targets met, {len(report.MISSED)} missed", *report.MISSED, sep="\n  ")
    sys.exit(f"did not finish: {', '.join(failed)}" if failed else None)


def _run(name: str) -> bool:
    """False if it failed, which should not cost the others their run."""
    began, missed = time.monotonic(), len(report.MISSED)
    try:
        module = importlib.import_module(f"benchmarks.{name}")
        print(f"\n{name}: {str(module.__doc__).splitlines()[0]}", flush=True)
        module.run()
    except (Exception, SystemExit) as error:
        traceback.print_exception(error, limit=0 if isinstance(error, SystemExit) else None)
        return False
    finally:
        report.MISSED[missed:] = [f"{name}: {what}" for what in report.MISSED[missed:]]
    print(f"  ({time.monotonic() - began:.0f} s)")
    return True


if __name__ == "__main__":
    main()
