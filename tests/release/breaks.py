"""What was changed on purpose since the last release. Each line stands for an upgrade step in CHANGELOG.md."""

from typing import NamedTuple


class Break(NamedTuple):
    """`excuses` is a regular expression for the differences that the step explains, as a failing test prints them.
    `edit` is the step itself, as a text to replace in the released manual's programs and commands.
    """

    step: str
    excuses: str = ""
    edit: tuple[str, str] | None = None


BREAKS = [
    Break("Pass --yes, or yes=True, to shorten a store's retention or to turn its archive off."),
]
