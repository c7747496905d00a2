"""An earlier release, installed beside the checkout, that a benchmark takes turns with."""

import os

VARIABLE = "HEADERLAST_RELEASE_PYTHON"


def is_given() -> bool:
    return VARIABLE in os.environ


def python() -> str:
    """The interpreter of the environment that has it."""
    return os.environ[VARIABLE]


def command() -> list[str]:
    return [python(), "-P", "-m", "headerlast.cli"]
