"""Runs the benchmarks, or those named. All of them take about half an hour and 15 GB of temporary disk."""

import argparse
import importlib
import os
import platform
from importlib.metadata import version
from pathlib import Path

from benchmarks import release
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
    modules = [importlib.import_module(f"benchmarks.{name}") for name in names]
    tune_memory()  # as the commands do
    for name, module in zip(names, modules):
        print(f"\n{name}: {str(module.__doc__).splitlines()[0]}", flush=True)
        module.run()


if __name__ == "__main__":
    main()
