"""Fuzzes the parsers that headerlast has of its own. Any input must give a result or one of its errors.

    pip install atheris
    python -m tests.faults.fuzz [TARGET ...] [--seconds 60] [--asan]

With no target, each one in fuzz_targets.py runs in turn. `--asan` builds every compiled module with AddressSanitizer
and coverage, which needs clang. A finding is saved as a `crash-*` file: add it to test_fuzz.py.
"""

import argparse
import importlib.util
import logging
import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]


class Sanitized:
    """An import hook that prefers the modules in a folder."""

    def __init__(self, folder):
        self.folder = folder

    def find_spec(self, name, path, target=None):
        built = self.folder / f"{name}.so"
        return importlib.util.spec_from_file_location(name, built) if built.exists() else None


def build_sanitized(folder):
    """Compile every .pyx into the folder, and return the environment that such modules need."""
    import atheris

    flags = ["-shared", "-fPIC", "-O1", "-g", "-fwrapv", "-fsanitize=address,fuzzer-no-link"]
    for package in ("stream", "producers", "consumers"):
        for source in (ROOT / package).rglob("*.pyx"):
            name = ".".join(("headerlast", *source.relative_to(ROOT).with_suffix("").parts))
            code, includes = (
                folder / f"{name}.c",
                [f"-I{ROOT}", f"-I{source.parent}", f"-I{sysconfig.get_path('include')}"],
            )
            subprocess.check_call(
                [sys.executable, "-m", "cython", f"-I{ROOT}/.typing", "--module-name", name, source, "-o", code]
            )
            subprocess.check_call(["clang", *flags, *includes, code, "-o", folder / f"{name}.so"])
    return {
        "LD_PRELOAD": f"{atheris.path()}/asan_with_fuzzer.so",
        "ASAN_OPTIONS": "detect_leaks=0",
        "PYTHONMALLOC": "malloc",  # Python's own pools would hide where an object ends
    }


def fuzz(name, seconds, folder):
    """Fuzz one target with the modules that the folder has. This ends the process."""
    import atheris

    sys.meta_path.insert(0, Sanitized(folder))
    with atheris.instrument_imports(include=["headerlast"], enable_loader_override=False):
        from tests.faults.fuzz_targets import TARGETS
    target, seeds = TARGETS[name]
    logging.disable()
    corpus = Path(tempfile.mkdtemp(dir=folder))
    for index, seed in enumerate(seeds()):
        (corpus / str(index)).write_bytes(seed)
    limits = [f"-max_total_time={seconds}", "-timeout=20", "-max_len=16384"]
    atheris.Setup([sys.argv[0], str(corpus), *limits], target)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("targets", nargs="*", metavar="TARGET")
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    parser.add_argument("--asan", action="store_true")
    parser.add_argument("--child", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        fuzz(*options.targets, options.seconds, options.child)
    from tests.faults.fuzz_targets import TARGETS

    if not TARGETS.keys() >= set(options.targets):
        parser.error(f"the targets are {', '.join(TARGETS)}")
    failed = False
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | (build_sanitized(Path(folder)) if options.asan else {})
        for name in options.targets or TARGETS:
            command = [sys.executable, "-m", __spec__.name, name, f"--seconds={options.seconds}", f"--child={folder}"]
            run = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace")
            failed |= run.returncode != 0
            lines = run.stderr.splitlines()[-80 if run.returncode else -1 :]
            print(f"{name}: {run.stdout if run.returncode else ''}" + "\n".join(lines), flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    main()
