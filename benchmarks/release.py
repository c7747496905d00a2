"""An earlier release, installed beside the checkout, that a benchmark takes turns with."""

import os
import sys

VARIABLE = "HEADERLAST_RELEASE_PYTHON"


def is_given() -> bool:
    return VARIABLE in os.environ


def python() -> str:
    """The interpreter of the environment that has it."""
    if not is_given():
        sys.exit("this benchmark compares with an earlier release: name its Python with --against")
    return os.environ[VARIABLE]


def command() -> list[str]:
    return [python(), "-P", "-m", "headerlast.cli"]
